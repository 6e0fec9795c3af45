#pragma once

#include "anyweights/checkpoint.h"

namespace anyweights {

/// Gives each tensor that its file stores reshaped its own shape, whose rows need not be whole
/// blocks. It goes by names, so it comes before any selection.
Checkpoint with_true_shapes(Checkpoint model);

}  // namespace anyweights
