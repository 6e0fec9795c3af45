#pragma once

#include <set>
#include <string>

#include "anyweights/note.h"
#include "core/arena.h"

namespace anyweights::python {

/// If `node` is a pickled NumPy array or scalar, puts what `ArrayMaker` makes of it in its place.
/// Returns whether it did.
bool rebuild_numpy(Value& node, Arena& arena, std::set<Note>& notes);

}  // namespace anyweights::python
