#include "formats/tflite/constants.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/reversible.h"
#include "core/text.h"
#include "formats/tflite/schema.h"
#include "formats/tflite/sparsity.h"
#include "views/affine.h"
#include "views/elementwise.h"
#include "views/strided.h"

namespace anyweights::tflite {
namespace {

struct TensorType {
  DType dtype = DType::UNKNOWN;
  unsigned bits = 0;        // If they are fewer than those of `dtype`.
  std::string_view name{};  // If `dtype` does not say it.
};

// In the order of the schema.
constexpr auto kTypes = std::to_array<TensorType>({
    {DType::F32},         {DType::F16},         {DType::I32},        {DType::U8},
    {DType::I64},         {.name = "string"},   {DType::BOOL},       {DType::I16},
    {DType::C64},         {DType::I8},          {DType::F64},        {DType::C128},
    {DType::U64},         {.name = "resource"}, {.name = "variant"}, {DType::U32},
    {DType::U16},         {DType::I8, 4, "I4"}, {DType::BF16},       {DType::I8, 2, "I2"},
    {DType::U8, 4, "U4"}, {DType::F8_E4M3},     {DType::F8_E5M2},
});

TensorType type_of(const Table& tensor) {
  const auto id = tensor.number<std::uint8_t>(slot::tensor::kType);
  return id < kTypes.size() ? kTypes[id] : TensorType{};
}

Shape shape_of(const Table& tensor, const Limits& limits) {
  const std::vector<std::int32_t> sizes = tensor.integers(slot::tensor::kShape);
  check_rank_limit(tensor.file(), sizes.size(), limits);
  Shape shape(sizes.begin(), sizes.end());
  if (!checked_multiply(element_count(shape), info(DType::C128).block_bytes)) {
    throw damaged(tensor.file(), "a constant has a negative or impossible size");
  }
  return shape;
}

// For integers that can be read, though what they stand for cannot.
Tensor with_unknown_scales(Tensor integers, const Error& reason) {
  const std::uint64_t size = byte_count(DType::F32, integers.shape).value_or(0);
  integers.quantization = std::make_shared<Quantization>(
      Quantization{{}, {{}, DType::F32, integers.shape, absent_bytes(size, reason)}});
  return integers;
}

Error misfit_scales(const std::string& file) {
  return damaged(file, "the scales or zero points of a tensor do not fit its shape");
}

}  // namespace

std::string type_text(const Table& tensor) {
  std::vector<std::int32_t> sizes = tensor.integers(slot::tensor::kShapeSignature);
  if (sizes.empty()) sizes = tensor.integers(slot::tensor::kShape);
  std::vector<std::string> texts(sizes.size());
  std::ranges::transform(sizes, texts.begin(),
                         [](std::int32_t size) { return size < 0 ? "?" : std::to_string(size); });
  const TensorType type = type_of(tensor);
  return fmt::format("{} [{}]", type.name.empty() ? info(type.dtype).name : type.name,
                     fmt::join(texts, ", "));
}

Constants::Constants(Source source, const Table& model, const Limits& limits)
    : source_(std::move(source)), limits_(limits) {
  for (const Table& buffer : model.tables(slot::model::kBuffers)) {
    const auto offset = buffer.number<std::uint64_t>(slot::buffer::kOffset);
    const auto size = buffer.number<std::uint64_t>(slot::buffer::kSize);
    const BytesPtr inside = buffer.bytes(slot::buffer::kData);
    if (offset <= 1 || inside->size() > 0) {  // The converter's placeholder is 1.
      buffers_.push_back(inside);
    } else if (fits(offset, size, source_.bytes->size())) {
      buffers_.push_back(subrange(source_.bytes, offset, size));
    } else {
      const std::string detail =
          fmt::format("it lists {} at byte {}, but holds {}", counted(size, "byte"),
                      grouped(offset), grouped(source_.bytes->size()));
      buffers_.push_back(absent_bytes(1, cut_short(source_.name, detail)));
    }
  }
  if (buffers_.empty()) buffers_.push_back(own_bytes({}));
}

const BytesPtr& Constants::buffer(std::uint32_t index) const {
  if (index >= buffers_.size()) {
    throw damaged(source_.name, fmt::format("it names buffer {} of {}", index, buffers_.size()));
  }
  return buffers_[index];
}

bool Constants::has_values(const Table& tensor) const {
  return buffer(tensor.number<std::uint32_t>(slot::tensor::kBuffer))->size() > 0 ||
         tensor.number<std::uint32_t>(slot::tensor::kExternalBuffer) != 0 ||
         tensor.table(slot::tensor::kSparsity);
}

bool Constants::is_numeric(const Table& tensor) {
  const TensorType type = type_of(tensor);
  return type.dtype != DType::UNKNOWN || type.name.empty();
}

Tensor Constants::read(const Table& tensor, std::span<const Table> siblings) {
  Tensor stored = read_stored(tensor);
  const auto parameters = tensor.table(slot::tensor::kQuantization);
  // Wider floats may keep the scales of a tensor that they replaced, which mean nothing.
  const bool may_be_scaled = info(stored.dtype).kind == DTypeInfo::Kind::integer ||
                             stored.dtype == DType::F8_E4M3 || stored.dtype == DType::F8_E5M2;
  if (!parameters || !may_be_scaled || stored.data->absence() != nullptr) return stored;
  try {
    return quantized(stored, *parameters, siblings);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::corrupt) throw;
    stored.data = absent_bytes(stored.data->size(), error);
    return stored;
  }
}

Tensor Constants::read_stored(const Table& table) {
  const TensorType type = type_of(table);
  Tensor tensor{{}, type.dtype, shape_of(table, limits_), {}};
  try {
    tensor.data = read_values(table, tensor, type.bits);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    tensor.data = absent_bytes(byte_count(tensor.dtype, tensor.shape).value_or(0), error);
  }
  return tensor;
}

BytesPtr Constants::read_values(const Table& table, const Tensor& tensor, unsigned bits) {
  const std::string& file = source_.name;
  if (tensor.dtype == DType::UNKNOWN) {
    const auto id = table.number<std::uint8_t>(slot::tensor::kType);
    throw unsupported(file,
                      fmt::format("uses TFLite type {}, which this version does not know", id));
  }
  if (table.number<std::uint32_t>(slot::tensor::kExternalBuffer) != 0) {
    throw unsupported(file, "keeps it in an external buffer, which this version does not read");
  }
  const BytesPtr& stored = buffer(table.number<std::uint32_t>(slot::tensor::kBuffer));
  if (const Error* absence = stored->absence()) throw Error(*absence);
  const std::uint64_t size = byte_count(tensor.dtype, tensor.shape).value_or(0);

  if (const auto sparsity = table.table(slot::tensor::kSparsity)) {
    if (bits != 0) throw unsupported(file, "stores it sparse in fewer than 8 bits");
    check_growth_limit(file, stored->size(), size, limits_);
    return reversible(densify({{}, tensor.dtype, tensor.shape, stored}, *sparsity),
                      StoredRun{stored});
  }
  const std::uint64_t needed = bits == 0 ? size : packed_bytes(size, bits);
  if (stored->size() < needed && compression_) throw Error(*compression_);
  if (stored->size() != needed) {
    throw damaged(file, fmt::format("{} needs {}, but its buffer has {}", type_text(table),
                                    counted(needed, "byte"), grouped(stored->size())));
  }
  if (bits == 0) return stored;
  has_widened_ = true;
  BytesPtr& widened = widened_[{stored.get(), bits, tensor.dtype, size}];
  if (!widened) widened = unpacked(stored, size, {bits, tensor.dtype == DType::I8});
  return widened;
}

Tensor Constants::quantized(Tensor integers, const Table& parameters,
                            std::span<const Table> siblings) {
  enum : std::uint8_t { kNone, kCustom, kBlockwise };
  const auto kind = parameters.number<std::uint8_t>(slot::quantization::kDetailsType);
  if (const auto details = parameters.table(slot::quantization::kDetails);
      details && kind != kNone) {
    if (kind == kBlockwise) return with_blocks(std::move(integers), *details, siblings);
    const std::string name = kind == kCustom ? "custom" : "multi-axis";
    return with_unknown_scales(
        std::move(integers),
        unsupported(source_.name,
                    "uses " + name + " quantization, which this version cannot undo"));
  }

  const BytesPtr scales = parameters.bytes(slot::quantization::kScale, sizeof(float));
  const std::uint64_t count = scales->size() / sizeof(float);
  if (count == 0) return integers;
  // The converter may leave out zero points that are all zero, or store equal ones once.
  BytesPtr zeros = parameters.bytes(slot::quantization::kZeroPoint, sizeof(std::int64_t));
  if (zeros->size() == 0) zeros = own_bytes(std::string(sizeof(std::int64_t), '\0'));
  if (zeros->size() == sizeof(std::int64_t)) zeros = strided(zeros, zeros->size(), {{count}, {0}});

  const Shape shape = count == 1 ? Shape{} : Shape{count};
  Affine affine{{{}, DType::F32, shape, scales}, {{}, DType::I64, shape, zeros}, {}};
  if (count > 1) {
    // Older converters gave the bias of a depthwise convolution the axis of its filter.
    const auto axis = parameters.number<std::uint32_t>(slot::quantization::kAxis);
    affine.axis = integers.shape.size() == 1 ? 0 : axis;
  }
  if (zeros->size() != count * sizeof(std::int64_t) || !affine.fits(integers.shape)) {
    throw misfit_scales(source_.name);
  }
  return with_affine(std::move(integers), affine);
}

// The scales and zero points of blocks are other tensors of the subgraph.
Tensor Constants::with_blocks(Tensor integers, const Table& details,
                              std::span<const Table> siblings) {
  const std::vector<std::int32_t> sizes = details.integers(slot::blockwise::kBlockShape);
  Shape block(sizes.begin(), sizes.end());
  if (block.empty() && !integers.shape.empty()) {
    block.assign(integers.shape.size(), 1);
    block.back() = details.number<std::uint32_t>(slot::blockwise::kBlockSize);
  }
  if (block.size() != integers.shape.size() || std::ranges::count(block, 0) > 0) {
    throw misfit_scales(source_.name);
  }
  const Shape boxes = count_blocks(integers.shape, block);
  Quantization quantization;
  const auto add = [&](std::string role, std::uint32_t index) {
    if (index >= siblings.size()) throw misfit_scales(source_.name);
    Tensor parameter = read_stored(siblings[index]);
    const DTypeInfo::Kind kind = info(parameter.dtype).kind;
    if (element_count(parameter.shape) != element_count(boxes) ||
        (kind != DTypeInfo::Kind::integer && kind != DTypeInfo::Kind::floating)) {
      throw misfit_scales(source_.name);
    }
    return quantization.parameters.emplace_back(
        Tensor{std::move(role), parameter.dtype, boxes, parameter.data});
  };
  const Tensor scale = add("scale", details.number<std::uint32_t>(slot::blockwise::kScales));
  std::optional<Tensor> zero_point;
  if (const auto index = details.number<std::int32_t>(slot::blockwise::kZeroPoints); index >= 0) {
    zero_point = add("zero_point", static_cast<std::uint32_t>(index));
  }
  quantization.real = scaled_by_blocks(integers, block, scale, zero_point);
  integers.quantization = std::make_shared<Quantization>(std::move(quantization));
  return integers;
}

}  // namespace anyweights::tflite
