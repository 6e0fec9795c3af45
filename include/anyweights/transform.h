// Changes of your own. Each is lazy: nothing is read until the result is written or loaded.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// Puts `change(tensor)` in the place of each tensor, under its name. Tied tensors are one tensor:
/// `change` sees it once, under its first name, and they stay tied. All else is kept, state too.
Checkpoint map_tensors(Checkpoint model, const std::function<Tensor(const Tensor&)>& change);

/// Fills `out` from the values at the same places of each source. It is called from many threads,
/// for any stretch of the elements, and may be called twice for one.
using CombineValues =
    std::function<void(std::span<const std::span<const float>> sources, std::span<float> out)>;

/// An F32 tensor that `combine` works out from `sources`, which have one shape and are floating
/// or quantized. It has the name of the first, and the checksums of all. F64 is refused.
Tensor combine_values(std::span<const Tensor> sources, CombineValues combine);

/// The same for one source, whose values `change` changes in place.
Tensor map_values(const Tensor& source, std::function<void(std::span<float> values)> change);

}  // namespace anyweights
