// Estimators of scikit-learn, and of the libraries that follow its conventions.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/arena.h"

namespace anyweights::pickle {

struct Located {
  std::string path;  ///< As it would start the name of a tensor.
  const Value::Record* record = nullptr;
  bool outermost = false;  ///< No other model lies around it.
};

/// The estimators and boosters under `root`, those nearest to it first.
std::vector<Located> find_models(const Value* root, Arena& arena);

/// Gives the class, version and parameters of the outermost estimators, the parameters under the
/// names that `get_params` has for them.
void describe_estimators(std::span<const Located> models, Metadata& metadata);

}  // namespace anyweights::pickle
