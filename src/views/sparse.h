#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "anyweights/dtype.h"
#include "core/bytes.h"

namespace anyweights {

/// Any sparse layout, as runs of equal length that are scattered over a dense array of such runs.
struct SparseRuns {
  /// Gives the places, in the dense array, of the runs from `first` on. Throws if one has none.
  using Locate = std::function<void(std::uint64_t first, std::span<std::uint64_t> places)>;

  DType dtype = DType::F32;
  BytesPtr values;  ///< The runs, end to end.
  std::uint64_t run_bytes = 0;
  Locate locate;
  std::vector<BytesPtr> indices;  ///< What `locate` reads, to be verified with the values.
  /// False if no two runs share a place. They are then copied, which keeps a negative zero.
  bool summed = true;
};

/// The dense array, of `size` bytes. Runs that share a place are summed.
///
/// The first read notes the range of places in each batch of runs, and later reads pass over the
/// batches that cannot concern them. So sorted indices cost linear time, and little memory.
BytesPtr densified(SparseRuns runs, std::uint64_t size);

/// One of `values`, of `width` bytes, for each byte of `mask` that is not zero, and zeros for the
/// others. The first read counts the mask, and throws if it asks for another number of values.
BytesPtr spread_by_mask(Source values, std::size_t width, BytesPtr mask);

/// `values` with zeros wherever `mask`, which has a byte for each of them, is zero.
BytesPtr masked(BytesPtr values, std::size_t width, BytesPtr mask);

}  // namespace anyweights
