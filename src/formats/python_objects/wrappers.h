// The ways in which other libraries pickle a NumPy array.
#pragma once

#include <set>

#include "core/arena.h"

namespace anyweights::python {

/// If `node` is an array of JAX, dill or TensorFlow, puts in its place what NumPy's own would be,
/// which may be a record that is yet to be rebuilt. A masked array gets its data and its mask as
/// attributes. Returns whether anything changed.
bool unwrap_array(Value& node, Arena& arena, std::set<Note>& notes);

}  // namespace anyweights::python
