#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "io/directory.h"

namespace anyweights {

/// The code of the note on a file that is one rank's part of a model.
constexpr const char* kOneRank = "one_rank";

/// The members of one kind in a training checkpoint, by the ranks that saved them.
using RankFiles = std::map<std::uint64_t, std::string>;

/// Throws unless `files` are those of the ranks below `count`.
void require_every_rank(const Directory& directory, const RankFiles& files, std::uint64_t count);

}  // namespace anyweights
