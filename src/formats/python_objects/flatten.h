#pragma once

#include <memory>

#include "anyweights/checkpoint.h"
#include "core/arena.h"

namespace anyweights::python {

/// Names every tensor under `root` by its path, and fills in `tensors`, `state`, `extras` and
/// `weights_root`. The checkpoint keeps the arena alive.
Checkpoint flatten(const std::shared_ptr<Arena>& arena, const Value* root);

}  // namespace anyweights::python
