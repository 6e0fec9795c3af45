// New values for chunked datasets.
#pragma once

#include <memory>
#include <string>

#include "codecs/hdf5/chunks.h"
#include "views/splices.h"

namespace anyweights::hdf5 {

/// `from_chunks`, with the way back to its chunks. What it puts in the place of a chunk is never
/// filtered, so `move_new_chunks` must follow.
BytesPtr reversible_chunks(const Source& file, const std::shared_ptr<const ChunkGrid>& grid,
                           const std::string& fill);

/// Moves the new chunks of filtered datasets to the end of the file, and marks their filters as
/// skipped: how large they would be once compressed is not known until they have been read.
/// Returns how many it moved.
std::uint64_t move_new_chunks(Splices& splices, const std::string& path, const Limits& limits);

}  // namespace anyweights::hdf5
