#pragma once

#include <memory>

#include "anyweights/checkpoint.h"
#include "core/arena.h"

namespace anyweights::python {

/// Names every tensor under `state` by its path, and fills in `tensors`, `state`, `state_names`,
/// `extras` and `weights_root`. The work is charged to `arena`.
Checkpoint flatten(Arena& arena, std::shared_ptr<const Value> state);

}  // namespace anyweights::python
