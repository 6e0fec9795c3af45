#pragma once

#include <optional>
#include <vector>

#include "transform/merge/recipe.h"

namespace anyweights::merging {

/// `models` are those of the recipe. `selection` applies to each, and `dtype` is as in merge.h.
Checkpoint merge_by_recipe(std::vector<Checkpoint> models, const Recipe& recipe,
                           const Selection& selection, std::optional<DType> dtype);

}  // namespace anyweights::merging
