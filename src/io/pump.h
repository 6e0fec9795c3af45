// The one place where work meets threads. Its unit is a range and not a tensor, so that one huge
// tensor uses every core, and memory does not grow with the model.
#pragma once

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

}  // namespace anyweights
