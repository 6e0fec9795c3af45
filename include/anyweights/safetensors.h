// One safetensors file just as the reference library sees it. Our own metadata keys are text like
// any other, so there are no aliases, checksums or state.
#pragma once

#include <string>

#include "anyweights/files.h"

namespace anyweights::safetensors {

Checkpoint open_verbatim(const std::string& path, const OpenOptions& options = {});
Checkpoint open_verbatim(BytesPtr bytes, const std::string& name, const OpenOptions& options = {});

/// Writes the tensors and the metadata. Of `options`, those of `save_bytes` apply.
void save_verbatim(const Checkpoint& model, const std::string& path,
                   const SaveOptions& options = {});

/// The bytes of that file, which are read on demand.
BytesPtr serialize_verbatim(const Checkpoint& model);

}  // namespace anyweights::safetensors
