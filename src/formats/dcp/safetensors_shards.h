// What torch's `HuggingFaceStorageWriter` writes with `save_distributed`: a safetensors file of
// chunks from each process, and no list of them.
#pragma once

#include <span>
#include <string>

#include "formats/format.h"

namespace anyweights::dcp {

/// Whether a member is named like "shard-00001-model-00001-of-00002.safetensors".
bool is_safetensors_shard(const std::string& member);

Checkpoint read_safetensors_shards(const Directory& directory, std::span<const std::string> shards,
                                   const OpenOptions& options);

/// Throws if anything shows that a rank's shards are missing.
void require_whole_set(const Directory& directory, std::span<const std::string> shards,
                       const OpenOptions& options);

}  // namespace anyweights::dcp
