// What a state holds in bulk besides its tensors.
#pragma once

#include <cstdint>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights::python {

/// Shorter runs are dates, hashes and the like.
constexpr std::uint64_t kShortestUnread = 256;

/// The long runs of bytes in the model's state, and its long lists of floats, under their paths.
/// If it has neither those nor tensors, all that it does hold is one run, with no name.
std::vector<UnreadBytes> unread_in_state(const Checkpoint& model, const Limits& limits);

}  // namespace anyweights::python
