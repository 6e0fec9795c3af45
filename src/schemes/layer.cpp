#include "schemes/layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "anyweights/text.h"
#include "core/errors.h"
#include "kernels/cast.h"
#include "views/affine.h"
#include "views/elementwise.h"
#include "views/strided.h"

namespace anyweights::schemes {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::string kind_of(const ScaledCodes& codes) {
  const DType scales = codes.scales ? codes.scales->dtype : DType::F32;
  const bool is_micro = scales == DType::F8_E8M0 && codes.block == Block{1, 32};
  if (codes.type == DType::F4) return is_micro ? "MXFP4" : "NVFP4";
  if (is_fp8(codes.type)) return is_micro ? "MXFP8" : "FP8";
  return fmt::format("{}-bit integers", codes.bits);
}

std::string blocks_of(const ScaledCodes& codes) {
  const auto [rows, columns] = codes.block;
  if (rows >= codes.rows() && columns >= codes.columns() && (rows != 128 || columns != 128))
    return "with one scale";
  if (rows > 1 && columns > 1) return fmt::format("in blocks of {} x {}", rows, columns);
  const bool is_channel = rows == 1 ? columns >= codes.columns() : rows >= codes.rows();
  return is_channel ? "by channel" : fmt::format("in groups of {}", rows * columns);
}

}  // namespace

Tensor Weight::real(DType type) const {
  const BytesPtr all = floats ? cast_view(floats, DType::F32, type) : real_values(codes, type);
  return {name, type, real_shape(), all};
}

std::uint64_t Weight::stored_bytes() const {
  std::uint64_t bytes = 0;
  for (const Tensor& part : stored) bytes += part.data->size();
  return bytes;
}

std::string Weight::description() const {
  const std::string called = kind.empty() ? kind_of(codes) : kind;
  return fmt::format("{}{} {}", scheme == called ? "" : std::string(scheme) + ", ", called,
                     blocks_of(codes));
}

std::optional<std::string> Layer::before(std::string_view ending) const {
  const std::string& name = main().name;
  if (!name.ends_with(ending)) return std::nullopt;
  std::string start = name.substr(0, name.size() - ending.size());
  return start.empty() || start.ends_with('.') || start.ends_with('/')
             ? std::optional(std::move(start))
             : std::nullopt;
}

const Tensor* Layer::take(const std::string& name) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return nullptr;
  taken_.push_back(*found->second);
  return found->second;
}

const Tensor& Layer::need(const std::string& name, std::optional<DType> dtype) {
  const Tensor* tensor = take(name);
  if (tensor == nullptr) {
    throw unsupported(
        model_.path,
        fmt::format("has the quantized tensor {}, but not {}", quote(main().name), quote(name)),
        {"scales_missing", "open the model's folder, with all of its shards."});
  }
  if (dtype && tensor->dtype != dtype) throw misfit();
  return *tensor;
}

std::string Layer::content_of(const Tensor& tensor) const {
  constexpr std::uint64_t kLargest = 64 << 10;
  if (tensor.data->size() > kLargest) throw misfit();
  return read_string(*tensor.data, 0, kLargest);
}

Json Layer::json_in(const Tensor& tensor) const {
  return {{"tensor " + tensor.name, own_bytes(content_of(tensor))}, model_.origin.limits};
}

BytesPtr Layer::floats_of(const Tensor& tensor) const {
  if (kernels::is_castable(tensor.dtype)) return cast_view(tensor.data, tensor.dtype, DType::F32);
  const ScaledCodes integers{.shape = {tensor.data->size()},
                             .codes = tensor.data,
                             .type = tensor.dtype,
                             .block = {1, tensor.data->size()}};
  if ((tensor.dtype != DType::I8 && tensor.dtype != DType::U8) || !integers.is_whole())
    throw misfit();
  return real_values(integers);
}

Block Layer::block_for(const Shape& shape, const Tensor& scales,
                       std::span<const Block> declared) const {
  const Shape& given = scales.shape;
  if (shape.size() < 2 || element_count(shape) == 0 || element_count(given) == 0) throw misfit();
  const std::uint64_t rows = shape[shape.size() - 2];
  std::vector<Block> blocks(declared.begin(), declared.end());
  blocks.insert(blocks.end(), {{1, shape.back()}, {rows, shape.back()}});
  if (declared.empty()) blocks.push_back({128, 128});
  blocks.push_back({rows, 1});
  // Any other block size is inferred from the shapes only if the config declares none, and only if
  // its sides are powers of two that divide the matrix.
  if (declared.empty() && given.size() == shape.size()) {
    const Block even{rows / given[given.size() - 2], shape.back() / given.back()};
    if (std::has_single_bit(even.rows) && std::has_single_bit(even.columns) &&
        rows % even.rows == 0 && shape.back() % even.columns == 0)
      blocks.push_back(even);
  }
  for (const Block block : blocks) {
    if (block.rows == 0 || block.columns == 0) continue;
    Shape box(shape.size() - 2, 1);
    box.insert(box.end(), {block.rows, block.columns});
    const Shape counts = count_blocks(shape, box);
    if (counts.size() == given.size() && element_count(given) != 1
            ? counts == given
            : without_ones(counts) == without_ones(given))
      return block;
  }
  throw misfit();
}

Error Layer::misfit() const {
  std::string parts;
  for (const Tensor& part : taken_) {
    parts += fmt::format("{}{} {} {}", parts.empty() ? "" : ", ", quote(part.name),
                         info(part.dtype).name, shape_text(part.shape));
  }
  return unsupported(model_.path,
                     "has quantized tensors that do not fit each other or its config: " + parts,
                     {kUnknownScheme, "convert the model that it was quantized from."});
}

Error Layer::refusal(std::string_view variant) const { return unknown_scheme(model_, variant); }

Error unknown_scheme(const Checkpoint& model, std::string_view variant) {
  return unsupported(model.path,
                     fmt::format("is quantized with {}, which this version cannot decode", variant),
                     {kUnknownScheme,
                      "convert the model that it was made from. With no change of type, its "
                      "tensors are copied as they are."});
}

bool is_fp8(DType dtype) {
  return kernels::is_castable(dtype) && info(dtype).block_bytes == 1 && dtype != DType::F8_E8M0;
}

Tensor with_bytes_as(Tensor scales, DType dtype) {
  if (scales.dtype == DType::U8) scales.dtype = dtype;
  return scales;
}

Weight scaled_bytes(Layer& layer, std::string name, const Tensor& scales,
                    std::span<const Block> declared) {
  const Tensor& main = layer.main();
  Weight weight{
      std::move(name), {.shape = main.shape, .codes = main.data, .type = main.dtype}, main.shape};
  ScaledCodes& codes = weight.codes;
  codes.scales = with_bytes_as(scales, DType::F8_E8M0);
  const std::uint64_t count = element_count(main.shape).value_or(0);
  // The kernel of a convolution is one matrix, and so is a stack with one scale.
  const bool is_by_first =
      !main.shape.empty() && without_ones(scales.shape) == Shape{main.shape[0]};
  if (count > 0 && main.shape.size() != 2 && (element_count(scales.shape) == 1 || is_by_first)) {
    const std::uint64_t rows = element_count(scales.shape).value_or(1);
    codes.shape = {rows, count / rows};
    codes.block = {1, count / rows};
  } else {
    codes.block = layer.block_for(main.shape, scales, declared);
  }
  return weight;
}

Weight scaled_fp4(Layer& layer, std::string name, const Tensor& scales, std::uint64_t group) {
  const Tensor& main = layer.main();
  Shape shape = main.shape;
  const bool has_bytes = main.dtype == DType::U8 || main.dtype == DType::I8;
  if (shape.empty() || (!has_bytes && main.dtype != DType::F4)) throw layer.misfit();
  if (has_bytes) shape.back() *= 2;
  const Block block{1, group};
  Shape counts = shape;
  counts.back() = (shape.back() + group - 1) / group;
  if (scales.shape != counts) throw layer.misfit();
  return {std::move(name),
          {.shape = shape,
           .codes = main.data,
           .type = DType::F4,
           .bits = 4,
           .block = block,
           .scales = with_bytes_as(scales, group == 32 ? DType::F8_E8M0 : DType::F8_E4M3)}};
}

BytesPtr transposed(const BytesPtr& values, std::size_t element_bytes, const Shape& shape) {
  Layout layout = Layout::row_major(shape);
  std::swap(layout.shape[shape.size() - 2], layout.shape.back());
  std::swap(layout.strides[shape.size() - 2], layout.strides.back());
  return strided(values, element_bytes, layout);
}

}  // namespace anyweights::schemes
