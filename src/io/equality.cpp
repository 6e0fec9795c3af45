#include "io/equality.h"

#include <array>
#include <atomic>
#include <cstring>

#include "io/pump.h"

namespace anyweights {

bool same_bytes(const Bytes& a, const Bytes& b, const Execution& execution) {
  if (&a == &b) return true;
  if (a.size() != b.size()) return false;
  Job job = job_for(a);
  job.traits.forward_only |= b.traits().forward_only;
  std::atomic<bool> equal = true;
  pump(std::array{job}, execution, [&](const Piece& piece, Scratch& scratch) {
    if (!equal || piece.size == 0) return;
    const std::span<std::byte> both = scratch.take(2 * piece.size);
    a.read(piece.offset, both.first(piece.size));
    b.read(piece.offset, both.last(piece.size));
    if (std::memcmp(both.data(), &both[piece.size], piece.size) != 0) equal = false;
  });
  return equal;
}

}  // namespace anyweights
