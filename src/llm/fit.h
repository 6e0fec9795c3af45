// The choice of types for `--fit`: the least KL divergence within a budget of bytes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "llm/costs.h"

namespace anyweights::llm {

/// The types that are worth trying for a matrix. The last one loses nothing. Those from IQ1_M to
/// IQ2_S take most of the time, and are left out unless `with_slow`.
std::vector<DType> types_to_try(const Tensor& tensor, bool with_slow);

/// Whether a matrix that got this type might be better off with one of the slow ones.
bool is_next_to_slow(DType dtype);

/// For each tensor, the index of the chosen type in its `Costs::types`, or 0 if that is empty. If
/// the budget is too small, each gets its smallest type.
std::vector<std::size_t> best_within(std::span<const Costs> costs, std::uint64_t bytes);

}  // namespace anyweights::llm
