// Which tensor of one checkpoint to compare with which of another.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// For each tensor of the first checkpoint, the index of its partner in the second.
using Partners = std::vector<std::optional<std::size_t>>;

Partners pair_by_name(std::span<const Tensor> a, std::span<const Tensor> b);

/// Pairs tensors of one shape whose values are nearest, judging by a sketch of each, and what is
/// left by name. It only proposes: the pairs are then compared in full.
Partners pair_by_value(std::span<const Tensor> a, std::span<const Tensor> b,
                       const Execution& execution);

}  // namespace anyweights
