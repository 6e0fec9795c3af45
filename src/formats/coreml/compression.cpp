// The `constexpr_` operations, which Core ML works out once, as it loads a program. Their results
// may feed each other: a table may be scaled, and sparse values may be indices or scaled integers.

#include <algorithm>
#include <array>
#include <bit>

#include "core/errors.h"
#include "formats/coreml/program.h"
#include "kernels/cast.h"
#include "views/affine.h"
#include "views/elementwise.h"
#include "views/palette.h"
#include "views/sparse.h"
#include "views/strided.h"

namespace anyweights::coreml {
namespace {

using Constants = std::vector<Constant>;

const Tensor& real_of(const Constant& constant) {
  return constant.tensor.quantization ? constant.tensor.quantization->real : constant.tensor;
}

std::size_t width_of(const Tensor& tensor) { return info(tensor.dtype).block_bytes; }

std::uint64_t count_of(const Tensor& tensor) { return tensor.data->size() / width_of(tensor); }

Tensor cast_to(Tensor tensor, DType dtype) {
  return {{}, dtype, std::move(tensor.shape), cast_view(tensor.data, tensor.dtype, dtype)};
}

// One element, as often as `shape` needs.
Tensor broadcast(const Tensor& scalar, const Shape& shape) {
  const Layout layout{shape, std::vector<std::int64_t>(shape.size())};
  return {{}, scalar.dtype, shape, strided(scalar.data, width_of(scalar), layout)};
}

class Decompressor {
 public:
  Decompressor(const Operation& operation, const std::string& file)
      : operation_(operation), file_(file), output_(operation.outputs.back().second) {}

  Constants run() const {
    using Method = Constants (Decompressor::*)() const;
    static constexpr auto kMethods = std::to_array<std::pair<std::string_view, Method>>({
        {"constexpr_cast", &Decompressor::cast},
        {"constexpr_affine_dequantize", &Decompressor::affine},
        {"constexpr_blockwise_shift_scale", &Decompressor::blockwise},
        {"constexpr_lut_to_dense", &Decompressor::lut_to_dense},
        {"constexpr_sparse_to_dense", &Decompressor::sparse_to_dense},
        {"constexpr_lut_to_sparse", &Decompressor::lut_to_sparse},
        {"constexpr_sparse_blockwise_shift_scale", &Decompressor::sparse_blockwise},
    });
    const auto* method =
        std::ranges::find(kMethods, operation_.type, [](const auto& row) { return row.first; });
    if (method == kMethods.end()) throw refusal(quote(operation_.type));
    const unsigned steps = count_steps();
    Constants results = (this->*method->second)();
    require(results.size() == operation_.outputs.size() &&
            real_of(results.back()).dtype == output_.element.dtype &&
            real_of(results.front()).shape == operation_.outputs.front().second.shape);
    for (Constant& result : results) result.steps = steps;
    return results;
  }

 private:
  Error refusal(const std::string& what) const {
    return unsupported(file_, "uses " + what + ", which this version does not read");
  }

  void require(bool holds) const {
    if (!holds)
      throw damaged(file_, "the arguments of a " + operation_.type + " do not fit together");
  }

  // Each step is a view on the one before, so their number bounds the depth of a read.
  unsigned count_steps() const {
    constexpr unsigned kMostSteps = 4;
    unsigned steps = 1;
    for (const auto& [key, argument] : operation_.arguments) {
      const std::optional<Constant>& constant = argument.constant;
      if (!constant) continue;
      if (const Error* absence = constant->tensor.data->absence()) throw Error(*absence);
      steps = std::max(steps, constant->steps + 1);
    }
    if (steps > kMostSteps) throw refusal("a long chain of constexpr operations");
    return steps;
  }

  bool has(std::string_view key) const { return operation_.arguments.contains(key); }

  const Constant& operand(std::string_view key) const {
    const auto found = operation_.arguments.find(key);
    if (found != operation_.arguments.end()) {
      if (const std::optional<Constant>& constant = found->second.constant) return *constant;
    }
    throw damaged(file_, "a " + operation_.type + " has no constant " + quote(key));
  }

  std::uint64_t axis_in(std::string_view key, const Shape& shape) const {
    const Tensor& stored = operand(key).tensor;
    std::int32_t axis = 0;
    require(stored.dtype == DType::I32 && stored.data->size() == sizeof axis);
    stored.data->read(0, std::as_writable_bytes(std::span(&axis, 1)));
    require(axis >= -std::ssize(shape) && axis < std::ssize(shape));
    return static_cast<std::uint64_t>(axis < 0 ? axis + std::ssize(shape) : axis);
  }

  // The boxes of `shape`, if there are `counts` of them along each dimension.
  Shape block_for(const Shape& shape, const Shape& counts) const {
    require(shape.size() == counts.size());
    Shape block(shape.size());
    for (std::size_t i = 0; i < shape.size(); ++i) {
      require(counts[i] > 0 && shape[i] > 0 && shape[i] % counts[i] == 0);
      block[i] = shape[i] / counts[i];
    }
    return block;
  }

  // `stored`, now standing for `real` by way of those of the operands `roles` that are given.
  Constant derived(Constant stored, Tensor real,
                   std::initializer_list<std::string_view> roles) const {
    Quantization quantization{{}, std::move(real)};
    if (stored.tensor.quantization)
      quantization.parameters = stored.tensor.quantization->parameters;
    for (const std::string_view role : roles) {
      if (!has(role)) continue;
      const Tensor& given = operand(role).tensor;
      quantization.parameters.push_back({std::string(role), given.dtype, given.shape, given.data});
      if (!given.quantization) continue;
      for (Tensor inner : given.quantization->parameters) {
        inner.name = join_name(role, inner.name);
        quantization.parameters.push_back(std::move(inner));
      }
    }
    stored.tensor.quantization = std::make_shared<Quantization>(std::move(quantization));
    return stored;
  }

  // Before iOS 18, small integers are bytes with no type of their own, and the shape is apart.
  Constant unpack(const Constant& bytes, unsigned bits) const {
    const auto count = element_count(output_.shape);
    require(count && bytes.tensor.dtype == DType::U8 && output_.shape.size() <= kMostDimensions &&
            packed_bytes(*count, bits) == bytes.tensor.data->size());
    return {{{}, DType::U8, output_.shape, unpacked(bytes.tensor.data, count.value_or(0), {bits})},
            bits};
  }

  Constants cast() const {
    const Tensor& source = real_of(operand("source_val"));
    require(kernels::is_castable(source.dtype) && kernels::is_castable(output_.element.dtype));
    return {{cast_to(source, output_.element.dtype)}};
  }

  Constants affine() const {
    const Constant& data = operand("quantized_data");
    const Tensor& values = real_of(data);
    const std::uint64_t axis = axis_in("axis", values.shape);
    const auto along_axis = [&](const Tensor& parameter) {
      require(count_of(parameter) == 1 || count_of(parameter) == values.shape[axis]);
      return count_of(parameter) == 1 ? broadcast(parameter, {values.shape[axis]}) : parameter;
    };
    const Tensor scale = along_axis(real_of(operand("scale")));
    require(kernels::is_castable(scale.dtype));
    const Tensor real = scaled_by_blocks(values, block_along(values.shape, axis), scale,
                                         along_axis(real_of(operand("zero_point"))));
    return {derived(data, cast_to(real, scale.dtype), {"scale", "zero_point", "axis"})};
  }

  Constant shifted_and_scaled(const Constant& data) const {
    Tensor values = real_of(data);
    const Tensor& scale = real_of(operand("scale"));
    const Shape block = block_for(values.shape, scale.shape);
    std::optional<Tensor> offset;
    if (has("offset")) offset = real_of(operand("offset"));
    require(kernels::is_castable(scale.dtype) && (!offset || offset->shape == scale.shape));
    if (offset && (kernels::is_castable(offset->dtype) || kernels::is_castable(values.dtype))) {
      // A difference of floats is rounded before it is scaled.
      const Tensor ones = broadcast({{}, DType::U8, {}, own_bytes("\1")}, scale.shape);
      values = cast_to(scaled_by_blocks(values, block, ones, offset), scale.dtype);
      offset.reset();
    }
    const Tensor real = cast_to(scaled_by_blocks(values, block, scale, offset), scale.dtype);
    return derived(data, real, {"scale", "offset"});
  }

  Constants blockwise() const { return {shifted_and_scaled(operand("data"))}; }

  // A table has the shape [groups..., entries, vector]. A vector takes the place of its index.
  Tensor look_up(const Tensor& indices, unsigned bits, const Tensor& table) const {
    const std::size_t rank = indices.shape.size();
    require(indices.dtype == DType::U8 && !indices.quantization && table.shape.size() == rank + 2 &&
            table.shape[rank] == std::uint64_t{1} << bits && table.shape.back() > 0);
    const std::uint64_t vector = table.shape.back();
    if (vector > Palettes::kLargestEntry / width_of(table))
      throw refusal("very long palette vectors");
    const Shape block = block_for(indices.shape, {table.shape.begin(), table.shape.end() - 2});
    Tensor real{
        {},
        table.dtype,
        indices.shape,
        looked_up(indices, {table.data, block, table.shape[rank], vector * width_of(table)})};
    if (vector == 1) return real;

    const std::uint64_t axis = axis_in("vector_axis", indices.shape);
    Shape with_vector = indices.shape;
    with_vector.push_back(vector);
    Layout layout = Layout::row_major(with_vector);
    const auto after_axis = static_cast<std::ptrdiff_t>(axis + 1);
    std::rotate(layout.shape.begin() + after_axis, layout.shape.end() - 1, layout.shape.end());
    std::rotate(layout.strides.begin() + after_axis, layout.strides.end() - 1,
                layout.strides.end());
    real.data = strided(real.data, width_of(table), layout);
    real.shape[axis] *= vector;
    return real;
  }

  Constants lut_to_dense() const {
    Constant indices = operand("indices");
    Tensor table = real_of(operand("lut"));
    if (has("shape")) {
      const std::uint64_t entries = count_of(table);
      require(std::has_single_bit(entries) && entries >= 2 && entries <= 256);
      indices = unpack(indices, static_cast<unsigned>(std::countr_zero(entries)));
      table.shape.assign(indices.tensor.shape.size(), 1);
      table.shape.insert(table.shape.end(), {entries, 1});
    }
    return {derived(indices, look_up(indices.tensor, indices.bits, table), {"lut", "vector_axis"})};
  }

  Tensor spread(const Tensor& values, const Tensor& mask) const {
    return {{},
            values.dtype,
            mask.shape,
            spread_by_mask({file_, values.data}, width_of(values), mask.data)};
  }

  // The dense form of the values that `mask` selects.
  Constant spread(const Constant& values, const Constant& mask) const {
    require(mask.bits == 1 && !mask.tensor.quantization);
    if (values.spread_by) {
      if (values.spread_by != mask.tensor.data) throw refusal("two masks for one sparse tensor");
      return values;
    }
    if (!values.tensor.quantization) return {spread(values.tensor, mask.tensor), values.bits};
    return derived(values, spread(real_of(values), mask.tensor), {"mask", "data_mask"});
  }

  Constants sparse_to_dense() const {
    const Constant mask = has("shape") ? unpack(operand("mask"), 1) : operand("mask");
    Constant dense = spread(operand("nonzero_data"), mask);
    dense.spread_by = nullptr;
    return {dense};
  }

  // The two results of an operation on sparse values: the mask, and the values that it selects.
  Constants still_sparse(const Constant& dense, const Constant& mask, std::string_view role) const {
    Tensor real = real_of(dense);
    real.data = masked(real.data, width_of(real), mask.tensor.data);
    Constant values = derived(dense, real, {role});
    values.spread_by = mask.tensor.data;
    return {mask, values};
  }

  Constants sparse_blockwise() const {
    const Constant& mask = operand("data_mask");
    return still_sparse(shifted_and_scaled(spread(operand("nonzero_data"), mask)), mask,
                        "data_mask");
  }

  Constants lut_to_sparse() const {
    Constant mask = operand("indices_mask");
    const Constant indices = spread(operand("indices_nonzero_data"), mask);
    const Tensor& table = real_of(operand("lut"));
    const Tensor real = look_up(indices.tensor, indices.bits, table);
    // The mask grows as the indices do, if its two entries are a vector of zeros and one of ones.
    const std::uint64_t vector = table.shape.back();
    Shape shape(mask.tensor.shape.size(), 1);
    shape.insert(shape.end(), {2, vector});
    const BytesPtr entries = own_bytes(std::string(vector, '\0') + std::string(vector, '\1'));
    mask.tensor = look_up(mask.tensor, 1, {{}, DType::U8, shape, entries});
    return still_sparse(derived(indices, real, {"lut", "vector_axis"}), mask, "indices_mask");
  }

  static constexpr std::size_t kMostDimensions = 32;

  const Operation& operation_;
  const std::string& file_;
  const TensorType& output_;
};

}  // namespace

std::vector<Constant> decompress(const Operation& operation, const std::string& file) {
  if (operation.outputs.empty()) return {};
  return Decompressor(operation, file).run();
}

}  // namespace anyweights::coreml
