// The types that give the least KL divergence in so many bytes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "llm/costs.h"

namespace anyweights::llm {

/// The types that are worth trying for a matrix. The last one loses nothing.
std::vector<DType> types_to_try(const Tensor& tensor);

/// For each tensor, the place of its type among its costs, or 0 if it has none. With too few bytes,
/// each gets its smallest.
std::vector<std::size_t> best_within(std::span<const Costs> costs, std::uint64_t bytes);

}  // namespace anyweights::llm
