// A TensorRT engine has no table of its weights, but most lie in it as they were given: whole, or
// with the rows of several side by side. So they can be looked for, though never read out.
#pragma once

#include "anyweights/check.h"

namespace anyweights {

/// Whether the model's weights cannot be read, and can be looked for.
bool is_searchable(const Checkpoint& model);

/// For two models of which one `is_searchable`. Each tensor of the other is in a pair, is not
/// found, or is `not_compared` because any file might hold its bytes by chance.
DiffReport search_engine(const Checkpoint& a, const Checkpoint& b, const DiffOptions& options);

}  // namespace anyweights
