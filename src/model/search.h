// From a file or a folder to a format: through compression, archives, parts and indexes of shards.
#pragma once

#include "formats/format.h"

namespace anyweights {

Checkpoint read_file(const ModelFile& file, const OpenOptions& options);
Checkpoint read_file_or_index(const ModelFile& file, const OpenOptions& options);
Checkpoint read_folder(const Folder& folder, const OpenOptions& options);

/// What can be done only once all the files of a model are together.
void complete(Checkpoint& model, const Limits& limits);

}  // namespace anyweights
