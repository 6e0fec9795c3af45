#pragma once

#include <string>
#include <unordered_map>
#include <utility>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// Leaves what `Metadata::set` would have made of the entries. That takes linear time for each, so
/// a reader appends all that a file lists, and then calls this.
inline void drop_repeated_keys(Metadata& metadata) {
  std::unordered_map<std::string, std::size_t> places;
  for (Metadata::Entry& entry : std::exchange(metadata.entries, {})) {
    const auto [place, fresh] = places.try_emplace(entry.key, places.size());
    (fresh ? metadata.entries.emplace_back() : metadata.entries[place->second]) = std::move(entry);
  }
}

}  // namespace anyweights
