#pragma once

#include "formats/format.h"

namespace anyweights::torch {

/// What `torch.save` has written: the zip, the legacy stream and the legacy tar.
Format checkpoint_format();

/// A zip that `torch.load` opens with `weights_only` and `mmap`.
Output write(const Checkpoint& checkpoint, const Destination& destination,
             const SaveOptions& options);

/// What `torch.jit.save` writes.
Format script_format();

/// What `torch.export.save` writes.
Format exported_format();

}  // namespace anyweights::torch
