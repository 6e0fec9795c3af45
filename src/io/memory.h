#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "anyweights/bytes.h"

namespace anyweights {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// A buffer of each size, aligned to 64 bytes and not zeroed. Each can be freed on its own.
///
/// Page faults, not copying, are most of the cost of filling memory. So all but the small buffers
/// lie side by side in huge pages.
std::vector<Buffer> allocate(std::span<const std::size_t> sizes);

/// Asks for huge pages under memory that someone else allocated.
void prefer_huge_pages(std::span<std::byte> memory);

}  // namespace anyweights
