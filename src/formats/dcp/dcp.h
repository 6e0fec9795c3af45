// PyTorch's distributed checkpoints: a pickle that lists the chunks of each tensor, and a file of
// chunks from each process.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "formats/format.h"

namespace anyweights::dcp {

constexpr std::string_view kName = "dcp";

/// Takes the `.metadata` file, or any `.distcp` file beside it.
Format format();

/// The checkpoint that lies among the `members` of a folder or an archive, if one does.
std::optional<Checkpoint> read_among(const Directory& directory,
                                     std::span<const std::string> members,
                                     const OpenOptions& options);

}  // namespace anyweights::dcp
