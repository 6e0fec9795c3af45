// `Checkpoint::state` on its way to a writer.
#pragma once

#include "anyweights/checkpoint.h"

namespace anyweights {

/// Makes the names that the state ties share one tensor, since a file may hold a copy for each. If
/// their values differ, the state is dropped with a note.
void confirm_ties(Checkpoint& model, const Execution& execution);

/// Puts into the state the tensors that now have its names, once `confirm_ties` has run. A
/// quantized one becomes a record of its parts. If a name has come or gone, or the state is a
/// pickled module, which stands for its state dict, the state is dropped.
void bind_state(Checkpoint& model);

}  // namespace anyweights
