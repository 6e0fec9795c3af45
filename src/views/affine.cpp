#include "views/affine.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/cast.h"
#include "kernels/widen.h"
#include "views/boxed_view.h"
#include "views/elementwise.h"

namespace anyweights {
namespace {

std::vector<double> read_numbers(const Tensor& tensor, std::uint64_t first, std::size_t count) {
  const std::size_t width = info(tensor.dtype).block_bytes;
  Scratch scratch;
  const std::span<std::byte> stored = scratch.take(count * width);
  tensor.data->read(first * width, stored);
  std::vector<double> numbers(count);
  kernels::widen(tensor.dtype, stored.data(), std::span(numbers));
  return numbers;
}

// An offset is taken off before the scale is applied, or added after it.
enum class Offset : std::uint8_t { zero_point, bias };

class Scaled final : public BoxedView {
 public:
  Scaled(Tensor values, Shape block, Tensor scale, std::optional<Tensor> offset, Offset role)
      : BoxedView(values, std::move(block), sizeof(float)),
        values_(std::move(values)),
        scale_(std::move(scale)),
        offset_(std::move(offset)),
        role_(role) {
    add_source(scale_.data);
    if (offset_) add_source(offset_->data);
  }

 private:
  void fetch_step(std::uint64_t first, std::span<std::byte> out) const override {
    const std::size_t count = out.size() / sizeof(float);
    const std::vector<Run> runs = runs_of(first, count);
    std::uint64_t lowest = std::numeric_limits<std::uint64_t>::max();
    std::uint64_t highest = 0;
    for (const Run& run : runs) {
      lowest = std::min(lowest, box_of(run, 0));
      highest = std::max(highest, box_of(run, run.count - 1));
    }
    const std::vector<double> values = read_numbers(values_, first, count);
    const std::vector<double> scales = read_numbers(scale_, lowest, highest - lowest + 1);
    const std::vector<double> offsets = offset_ ? read_numbers(*offset_, lowest, scales.size())
                                                : std::vector<double>(scales.size());
    for_each_stretch(runs, [&](std::uint64_t box, std::size_t begin, std::size_t end) {
      const double scale = scales[box - lowest];
      const double zero = role_ == Offset::zero_point ? offsets[box - lowest] : 0.0;
      // Adding a negative zero changes no value, not even the sign of a zero.
      const double bias = role_ == Offset::bias ? offsets[box - lowest] : -0.0;
      for (std::size_t at = begin; at < end; ++at) {
        kernels::store(out.data(), at, static_cast<float>(((values[at] - zero) * scale) + bias));
      }
    });
  }

  Tensor values_;
  Tensor scale_;
  std::optional<Tensor> offset_;
  Offset role_;
};

}  // namespace

bool Affine::fits(const Shape& shape) const {
  if (axis && *axis >= shape.size()) return false;
  const Shape expected = axis ? Shape{shape[*axis]} : Shape{};
  const auto is_right = [&](const Tensor& parameter) {
    return parameter.shape == expected && info(parameter.dtype).block_elements == 1 &&
           kernels::is_widenable(parameter.dtype);
  };
  return is_right(scale) && is_right(zero_point);
}

Tensor with_affine(Tensor integers, const Affine& affine, DType scale_precision) {
  Quantization quantization{{affine.scale, affine.zero_point}, {}};
  quantization.parameters[0].name = "scale";
  quantization.parameters[1].name = "zero_point";
  const Shape block = block_along(integers.shape, affine.axis);
  if (const auto& axis = affine.axis) {
    quantization.parameters.push_back({"axis", DType::I64, {}, bytes_of(std::span(&*axis, 1))});
  }
  Tensor scale = affine.scale;
  if (scale_precision != DType::F64 && kernels::is_castable(scale.dtype)) {
    scale.data = cast_view(scale.data, scale.dtype, scale_precision);
    scale.dtype = scale_precision;
  }
  quantization.real = scaled_by_blocks(integers, block, scale, affine.zero_point);
  integers.quantization = std::make_shared<Quantization>(std::move(quantization));
  return integers;
}

Tensor scaled_by_blocks(const Tensor& values, const Shape& block, const Tensor& scale,
                        const std::optional<Tensor>& zero_point) {
  return {values.name, DType::F32, values.shape,
          std::make_shared<Scaled>(values, block, scale, zero_point, Offset::zero_point)};
}

Tensor scaled_with_bias(const Tensor& values, const Shape& block, const Tensor& scale,
                        const Tensor& bias) {
  return {values.name, DType::F32, values.shape,
          std::make_shared<Scaled>(values, block, scale, bias, Offset::bias)};
}

Shape block_along(const Shape& shape, std::optional<std::uint64_t> axis) {
  Shape block = shape;
  for (std::uint64_t& size : block) size = std::max<std::uint64_t>(size, 1);
  if (axis) block[*axis] = 1;
  return block;
}

Shape count_blocks(const Shape& shape, const Shape& block) {
  Shape counts(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    counts[i] = shape[i] == 0 ? 0 : ((shape[i] - 1) / block[i]) + 1;
  }
  return counts;
}

}  // namespace anyweights
