#pragma once

#include "formats/format.h"
#include "formats/torch/rebuilder.h"

namespace anyweights::numpy {

/// What `numpy.save` writes.
Format array_format();

/// What `numpy.savez` and `numpy.savez_compressed` write.
Format archive_format();

bool holds(DType dtype);
Output write_archive(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options);

/// The array in a .npy file, or a list of them if several were saved one after the other.
Value* read_arrays(const Source& source, torch::Rebuilder& rebuilder);

/// The members of an .npz file, as a dict.
Value* read_members(const Directory& directory, torch::Rebuilder& rebuilder);

}  // namespace anyweights::numpy
