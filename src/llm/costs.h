// What each type would cost a matrix, in bytes and in KL divergence, from a sample of its rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"
#include "llm/importance.h"
#include "llm/priors.h"

namespace anyweights::llm {

struct TypeCost {
  DType dtype;
  std::uint64_t bytes;
  double divergence;
};

struct Costs {
  std::vector<TypeCost> types;
  bool is_measured = false;  ///< Whether its sensitivity was calibrated, and is not a prior.
};

/// For each tensor of `model`, the costs of those of its `types` that can hold it. `importance` may
/// be null. Throws on a value that is not finite.
std::vector<Costs> costs_of(const Checkpoint& model, std::span<const std::vector<DType>> types,
                            const ImportanceMatrix* importance, const Priors& priors,
                            const Execution& execution);

}  // namespace anyweights::llm
