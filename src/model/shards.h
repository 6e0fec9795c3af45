// Opening models that are split over several files, in the way of Hugging Face.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "formats/common/shards.h"

namespace anyweights {

using OpenShard = std::function<Checkpoint(const Source&)>;

/// Opens the shards that the member `index` of `directory` lists.
Checkpoint read_index(const Directory& directory, const std::string& index,
                      const OpenOptions& options, const OpenShard& open_shard);

/// Opens every shard of the set that `any` belongs to, with no index.
Checkpoint read_numbered_shards(const Directory& directory, const ShardName& any,
                                const OpenOptions& options, const OpenShard& open_shard);

/// The names of the files that an index lists.
std::set<std::string> shards_listed_by(const Source& index, const Limits& limits);

}  // namespace anyweights
