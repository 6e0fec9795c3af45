#pragma once

#include "formats/format.h"

namespace anyweights::keras {

/// A .keras archive or folder, and an index of sharded weights.
Format format();

/// One HDF5 file. It opens as "keras" if Keras wrote it.
Format hdf5_format();

PatchHooks patch_hooks();

}  // namespace anyweights::keras
