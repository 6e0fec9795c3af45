// The choice of types for `--fit`: the least KL divergence within a budget of bytes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "llm/costs.h"

namespace anyweights::llm {

/// The types that are worth trying for a matrix. The last one loses nothing.
std::vector<DType> types_to_try(const Tensor& tensor);

/// For each tensor, the index of the chosen type in its `Costs::types`, or 0 if that is empty. If
/// the budget is too small, each gets its smallest type.
std::vector<std::size_t> best_within(std::span<const Costs> costs, std::uint64_t bytes);

}  // namespace anyweights::llm
