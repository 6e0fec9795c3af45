// Which tensors of the models make each tensor of a merge.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "transform/merge/recipe.h"

namespace anyweights::merging {

struct Group {
  std::string name;  ///< In the result.
  const Slice* slice;
  double depth = 0;  ///< Of its layer, in the slice.
  bool is_in_slice = false;
  std::vector<const Tensor*> tensors{};  ///< One for each input of the slice.
};

/// `models` are those of the recipe. Throws, and lists them all, if names or shapes differ.
std::vector<Group> pair_tensors(std::span<const Checkpoint> models, const Recipe& recipe);

/// Updates the layer count and the per-layer lists in the config of `result`, which is the lead's.
void describe_slices(Checkpoint& result, std::span<const Checkpoint> models, const Recipe& recipe);

}  // namespace anyweights::merging
