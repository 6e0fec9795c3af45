// Integers, or small floats, that stand for real numbers by way of scales.
#pragma once

#include <cstdint>
#include <optional>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// real = (value - zero_point) * scale, with one pair for the tensor or one for each place along
/// an axis.
struct Affine {
  Tensor scale;
  Tensor zero_point;
  std::optional<std::uint64_t> axis;

  /// Whether both are scalars, or both are as long as that axis of `shape`.
  bool fits(const Shape& shape) const;
};

/// `integers` with their `quantization` set, whose real numbers are F32. The scales are rounded to
/// `scale_precision` before they are applied. The caller has checked `fits`.
Tensor with_affine(Tensor integers, const Affine& affine, DType scale_precision = DType::F64);

/// The general case: (values - zero_point) * scale as F32, worked out in double precision.
///
/// Boxes of the shape `block` share a scale, so `scale` and `zero_point` each have one element for
/// each box, in row-major order; boxes at the edges may be cut short. The caller has checked that
/// with `count_blocks`, and that all three dtypes are real numbers of 8 bits or more.
Tensor scaled_by_blocks(const Tensor& values, const Shape& block, const Tensor& scale,
                        const std::optional<Tensor>& zero_point = {});

/// The same for values * scale + bias.
Tensor scaled_with_bias(const Tensor& values, const Shape& block, const Tensor& scale,
                        const Tensor& bias);

/// The box that gives each place along `axis` a scale of its own, or else the whole tensor.
Shape block_along(const Shape& shape, std::optional<std::uint64_t> axis);

/// How many boxes lie along each dimension. No dimension of `block` may be 0.
Shape count_blocks(const Shape& shape, const Shape& block);

}  // namespace anyweights
