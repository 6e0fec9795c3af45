// Both kinds of B-tree. They are only ever read whole, so their keys are never compared.
#pragma once

#include <cstdint>
#include <functional>

#include "codecs/hdf5/file.h"

namespace anyweights::hdf5 {

/// Calls `visit` with each leaf entry of a version 1 tree, and the key that comes before it.
/// `entry` is the address of that key.
using VisitEntry = std::function<void(Fields& key, std::uint64_t child, std::uint64_t entry)>;
void walk_old_btree(File& file, std::uint64_t address, std::uint64_t key_bytes,
                    const VisitEntry& visit);

/// Calls `visit` with each record of a version 2 tree, in no particular order.
void walk_btree(File& file, std::uint64_t address, const std::function<void(Fields&)>& visit);

}  // namespace anyweights::hdf5
