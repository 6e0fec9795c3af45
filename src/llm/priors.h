// How much a matrix matters to a model that has not been calibrated.
#pragma once

#include <vector>

#include "anyweights/checkpoint.h"
#include "llm/guessed_importance.h"

namespace anyweights::llm {

struct Prior {
  /// The KL divergence per unit of relative error: mean squared error / mean squared weight.
  double of_relative_error = 0;
  /// The further KL divergence per unit of mean squared error.
  double of_error = 0;
  /// A factor in (0, 1] for each column, or none.
  std::vector<float> importance{};
};

class Priors {
 public:
  Priors(const Checkpoint& model, GuessedImportance guessed);

  Prior of(const Tensor& matrix) const;

 private:
  std::uint64_t layers_;
  bool is_tied_;
  std::vector<float> gains_;  // Of the last norm.
  GuessedImportance guessed_;
};

}  // namespace anyweights::llm
