// From a file or a folder to a format: through compression, archives, parts and indexes of shards.
#pragma once

#include "formats/format.h"

namespace anyweights {

Checkpoint read_file(const ModelFile& file, const OpenOptions& options);
Checkpoint read_file_or_index(const ModelFile& file, const OpenOptions& options);
Checkpoint read_folder(const Folder& folder, const OpenOptions& options);

/// Runs the format's `after_joining` hook and accounts for the state. Both need all of the model's
/// files to have been read.
void complete(Checkpoint& model, const Limits& limits);

}  // namespace anyweights
