#pragma once

#include <string>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// Drops the tensors that damage has reached, of a checkpoint that was opened to tolerate it, and
/// returns their names. Those with checksums are read for that. Throws if no tensor is left.
std::vector<std::string> drop_damaged(Checkpoint& checkpoint, const Execution& execution);

}  // namespace anyweights
