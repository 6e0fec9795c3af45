#pragma once

#include <cstddef>

#include "anyweights/bytes.h"

namespace anyweights {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Memory that is aligned to 64 bytes and not zeroed. A large buffer asks for huge pages, since
/// page faults, not copying, are most of the cost of filling it.
Buffer allocate(std::size_t size);

}  // namespace anyweights
