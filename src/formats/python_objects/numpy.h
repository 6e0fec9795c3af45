#pragma once

#include <set>
#include <string>

#include "core/arena.h"

namespace anyweights::python {

/// If `node` is a pickled NumPy array or scalar, puts what `ArrayMaker` makes of it in its place.
/// Returns whether it did.
bool rebuild_numpy(Value& node, Arena& arena, std::set<std::string>& notes);

}  // namespace anyweights::python
