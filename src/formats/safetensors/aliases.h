// Tied tensors that are stored once. The format has no ties, so a metadata key lists the others.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"

namespace anyweights::safetensors {

/// Its value is a JSON object, from each alias to the name that the values are stored under.
constexpr std::string_view kAliasesKey = "anyweights.aliases.v1";

using Aliases = std::vector<std::pair<std::string_view, std::string_view>>;

std::string encode_aliases(const Aliases& aliases);

/// Adds a tied tensor for each alias. One that does not fit the tensors gets a note instead.
void restore_aliases(Checkpoint& checkpoint, const Limits& limits);

}  // namespace anyweights::safetensors
