#pragma once

#include "core/arena.h"
#include "formats/python_objects/children.h"

namespace anyweights::python {

/// A name counts as one more object for each so many bytes.
constexpr std::uint64_t kNameBytesPerObject = 16;

/// Throws if naming every path from `root` through `holders` would pass the limit on objects or on
/// tensors. Shared nodes can make those paths exponentially many, and this visits each node once.
void check_name_limit(const Value* root, const Nodes& holders, Arena& arena);

}  // namespace anyweights::python
