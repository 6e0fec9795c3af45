// Writing models that are split over several files, in the way of Hugging Face.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/format.h"

namespace anyweights {

constexpr std::string_view kIndexSuffix = ".index.json";

/// Deals out `stored`, which are indices of tensors, in order, filling each shard in turn. A tensor
/// that is too large has a shard to itself. There is always at least one.
std::vector<std::vector<std::size_t>> deal_into_shards(const Checkpoint& checkpoint,
                                                       std::span<const std::size_t> stored,
                                                       std::uint64_t max_shard_size);

/// The file, the index and the shards that lie at `destination`, led by those that readers open.
std::vector<std::string> files_under_stem(const Destination& destination);

/// Has `output` take the place of all those, if the destination owns its stem.
void own_the_stem(const Destination& destination, Output& output);

/// Lays out one file, at `path`, with the tensors at these indices.
using WriteShard =
    std::function<OutputFile(std::string path, std::span<const std::size_t> tensors)>;

/// A file for each group of indices of tensors, and an index of them if there are several.
Output write_shards(const Checkpoint& checkpoint,
                    const std::vector<std::vector<std::size_t>>& groups,
                    const Destination& destination, const WriteShard& write_shard);

}  // namespace anyweights
