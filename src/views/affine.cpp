#include "views/affine.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/cast.h"
#include "kernels/widen.h"
#include "views/block_view.h"
#include "views/elementwise.h"

namespace anyweights {
namespace {

std::vector<double> read_numbers(const Tensor& tensor, std::uint64_t first, std::size_t count) {
  const std::size_t width = info(tensor.dtype).block_bytes;
  Scratch scratch;
  const std::span<std::byte> stored = scratch.take(count * width);
  tensor.data->read(first * width, stored);
  std::vector<double> numbers(count);
  for (std::size_t at = 0; at < count; at += kernels::kWidenBlock) {
    kernels::widen(tensor.dtype, &stored[at * width],
                   std::span(numbers).subspan(at, std::min(kernels::kWidenBlock, count - at)));
  }
  return numbers;
}

class Scaled final : public BlockView {
 public:
  Scaled(Tensor values, Shape block, Tensor scale, std::optional<Tensor> zero_point)
      : BlockView(values.data, element_count(values.shape).value_or(0) * sizeof(float),
                  sizeof(float)),
        values_(std::move(values)),
        block_(std::move(block)),
        scale_(std::move(scale)),
        zero_point_(std::move(zero_point)) {
    if (block_.empty()) values_.shape = block_ = {1};
    boxes_ = count_blocks(values_.shape, block_);
  }

  void verify() const override {
    values_.data->verify();
    scale_.data->verify();
    if (zero_point_) zero_point_->data->verify();
  }

 private:
  // Elements of one row, and the box that the row starts in.
  struct Run {
    std::uint64_t column;
    std::uint64_t count;
    std::uint64_t first_box;
  };

  Run run_at(std::uint64_t element, std::uint64_t most) const {
    const Shape& shape = values_.shape;
    Run run{element % shape.back(), 0, 0};
    run.count = std::min(most, shape.back() - run.column);
    std::uint64_t rest = element / shape.back();
    std::uint64_t stride = boxes_.back();
    for (std::size_t axis = shape.size() - 1; axis-- > 0; stride *= boxes_[axis]) {
      run.first_box += rest % shape[axis] / block_[axis] * stride;
      rest /= shape[axis];
    }
    return run;
  }

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    constexpr std::size_t kStep = 64 << 10;
    for (std::size_t at = 0; at < out.size(); at += kStep) {
      fetch_step(first + (at / sizeof(float)), out.subspan(at, std::min(kStep, out.size() - at)));
    }
  }

  void fetch_step(std::uint64_t first, std::span<std::byte> out) const {
    const std::size_t count = out.size() / sizeof(float);
    const std::uint64_t width = block_.back();
    std::vector<Run> runs;
    std::uint64_t lowest = std::numeric_limits<std::uint64_t>::max();
    std::uint64_t highest = 0;
    for (std::size_t done = 0; done < count; done += runs.back().count) {
      const Run& run = runs.emplace_back(run_at(first + done, count - done));
      lowest = std::min(lowest, run.first_box + (run.column / width));
      highest = std::max(highest, run.first_box + ((run.column + run.count - 1) / width));
    }
    const std::vector<double> values = read_numbers(values_, first, count);
    const std::vector<double> scales = read_numbers(scale_, lowest, highest - lowest + 1);
    const std::vector<double> zeros = zero_point_
                                          ? read_numbers(*zero_point_, lowest, scales.size())
                                          : std::vector<double>(scales.size());
    std::size_t at = 0;
    for (const Run& run : runs) {
      for (std::uint64_t column = run.column; column < run.column + run.count;) {
        const std::size_t box = run.first_box + (column / width) - lowest;
        const std::size_t same =
            std::min(width - (column % width), run.column + run.count - column);
        const double zero = zeros[box];
        const double scale = scales[box];
        for (const std::size_t end = at + same; at < end; ++at) {
          kernels::store(out.data(), at, static_cast<float>((values[at] - zero) * scale));
        }
        column += same;
      }
    }
  }

  Tensor values_;
  Shape block_;
  Shape boxes_;
  Tensor scale_;
  std::optional<Tensor> zero_point_;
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
  Shape block = integers.shape;
  for (std::uint64_t& size : block) size = std::max<std::uint64_t>(size, 1);
  if (const auto& axis = affine.axis) {
    quantization.parameters.push_back({"axis", DType::I64, {}, bytes_of(std::span(&*axis, 1))});
    block[*axis] = 1;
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
          std::make_shared<Scaled>(values, block, scale, zero_point)};
}

Shape count_blocks(const Shape& shape, const Shape& block) {
  Shape counts(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    counts[i] = shape[i] == 0 ? 0 : ((shape[i] - 1) / block[i]) + 1;
  }
  return counts;
}

}  // namespace anyweights
