#pragma once

#include "formats/common/writing.h"

namespace anyweights {

/// The files that `save` writes, with a note for all that they leave out.
Output plan_saving(Checkpoint checkpoint, const Target& target, const SaveOptions& options);

}  // namespace anyweights
