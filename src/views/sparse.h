#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/dtype.h"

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
};

/// The dense array, of `size` bytes. Runs that share a place are summed.
///
/// The first read notes the range of places in each batch of runs, and later reads pass over the
/// batches that cannot concern them. So sorted indices cost linear time, and little memory.
BytesPtr densified(SparseRuns runs, std::uint64_t size);

}  // namespace anyweights
