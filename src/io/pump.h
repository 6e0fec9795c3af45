// The one place where work meets threads. Its unit is a range and not a tensor, so that one huge
// tensor uses every core, and memory does not grow with the model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

#include "core/bytes.h"

namespace anyweights {

struct Job {
  /// In units, which are bytes unless `unit_bytes` says otherwise.
  std::uint64_t size = 0;
  /// The pieces of a `forward_only` job go to one thread, in order.
  Bytes::Traits traits{};
  /// The bytes that one unit stands for. A power of two.
  std::uint32_t unit_bytes = 1;
  /// For work that needs no scratch, and so need not keep to the budget. A power of two.
  std::uint32_t least_piece_bytes = 0;
};

inline Job job_for(const Bytes& bytes) { return {bytes.size(), bytes.traits()}; }

struct Piece {
  std::size_t job = 0;
  std::uint64_t offset = 0;
  std::size_t size = 0;
};

using PieceWork = std::function<void(const Piece&, Scratch&)>;

/// Calls `work` once for each piece of each job, from several threads; an empty job has one empty
/// piece. The first exception stops every thread and is thrown again here. No thread outlives the
/// call, so a process may fork between calls.
void pump(std::span<const Job> jobs, const Execution& execution, const PieceWork& work);

/// The bytes of `piece`: where they lie if they are in memory, or else read into `scratch`.
std::span<const std::byte> read_piece(const Bytes& bytes, const Piece& piece, Scratch& scratch);

/// Calls `take(offset, piece)` for all of `bytes`, in order and on this thread. Every piece but the
/// last has the same size, which is a power of two.
template <class Take>
void for_each_piece(const Bytes& bytes, const Take& take) {
  constexpr std::uint64_t kPieceBytes = 512 << 10;
  Scratch scratch;
  for (std::uint64_t offset = 0; offset < bytes.size(); offset += kPieceBytes) {
    const std::span<std::byte> piece = scratch.take(std::min(kPieceBytes, bytes.size() - offset));
    bytes.read(offset, piece);
    take(offset, std::span<const std::byte>(piece));
  }
}

/// Reads both only as far as their first difference.
bool same_bytes(const Bytes& a, const Bytes& b, const Execution& execution = {});

}  // namespace anyweights
