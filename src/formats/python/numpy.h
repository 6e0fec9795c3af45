#pragma once

#include "core/arena.h"

namespace anyweights::python {

/// If `node` is a pickled NumPy array or scalar of numbers, turns it into an `Array`. Arrays of
/// text, dates, objects or structures stay records.
void rebuild_numpy(Value& node, Arena& arena);

}  // namespace anyweights::python
