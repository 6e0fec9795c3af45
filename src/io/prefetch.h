// A parser asks a server for one small piece after another, and waits for each. Asked for many at
// once beforehand, they lie ready when it comes to them.
#pragma once

#include <functional>
#include <span>

#include "anyweights/bytes.h"

namespace anyweights {

/// The most that is worth asking for ahead, since no more would be kept.
constexpr std::size_t kMostPrefetched = 2048;

/// Calls `read(i)` for each `i` below `count`, many at a time. Damage is left for the parser to
/// meet.
void prefetch(std::size_t count, const std::function<void(std::size_t)>& read);

/// Fetches the first bytes of each of `parts` that lies on a server.
void prefetch_starts(std::span<const BytesPtr> parts);

}  // namespace anyweights
