// `diff` of what is no tensor: it is compared as bytes, or named as not compared.
#pragma once

#include "anyweights/check.h"

namespace anyweights {

/// Fills in `other_bytes`, `not_compared` and their notes, once the tensors have been compared.
void compare_the_rest(const Checkpoint& a, const Checkpoint& b, const Execution& execution,
                      DiffReport& report);

}  // namespace anyweights
