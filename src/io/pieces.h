#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/bytes.h"

namespace anyweights {

/// Calls `take(offset, piece)` for all of `bytes`, in order and on this thread. Every piece but the
/// last has the same size, which is a power of two.
template <class Take>
void for_each_piece(const Bytes& bytes, const Take& take) {
  constexpr std::uint64_t kPiece = 512 << 10;
  Scratch scratch;
  for (std::uint64_t offset = 0; offset < bytes.size(); offset += kPiece) {
    const std::span<std::byte> piece = scratch.take(std::min(kPiece, bytes.size() - offset));
    bytes.read(offset, piece);
    take(offset, std::span<const std::byte>(piece));
  }
}

}  // namespace anyweights
