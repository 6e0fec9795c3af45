// What the name of a tensor says of its part in training. See also `is_optimizer_state`.
#pragma once

#include "anyweights/checkpoint.h"

namespace anyweights {

/// Whether it is a single number that counts steps, or that an optimizer keeps as it does those.
bool is_step_counter(const Tensor& tensor);

}  // namespace anyweights
