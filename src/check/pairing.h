// Which tensor of one checkpoint to compare with which of another.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

struct Partner {
  std::size_t index = 0;    ///< In the second checkpoint.
  bool transposed = false;  ///< It is the `transpose` of that tensor that fits.
};

/// For each tensor of the first checkpoint, its partner.
using Partners = std::vector<std::optional<Partner>>;

/// A lazy view of a matrix whose elements are whole bytes.
Tensor transpose(const Tensor& matrix);

Partners pair_by_name(std::span<const Tensor> a, std::span<const Tensor> b);

/// Pairs tensors of one shape whose values are nearest, judging by a sketch of each, and what is
/// left by name. Matrices of `b` are also tried transposed. It only proposes: the pairs are then
/// compared in full.
Partners pair_by_value(std::span<const Tensor> a, std::span<const Tensor> b,
                       const Execution& execution);

}  // namespace anyweights
