#pragma once

#include <cstdint>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/dtype.h"

namespace anyweights {

/// Where the elements of an array lie. Strides and the offset count elements.
struct Layout {
  Shape shape;
  std::vector<std::int64_t> strides;
  std::uint64_t offset = 0;

  /// These two need a shape whose `element_count` exists.
  static Layout row_major(const Shape& shape);
  static Layout column_major(const Shape& shape);

  /// Whether every element is among the first `elements`, and there is a stride per dimension.
  bool lies_within(std::uint64_t elements) const;
};

/// Reading this many bytes costs about as much as another system call.
constexpr std::int64_t kGapOfASystemCall = 2048;

/// The array, dense and row-major. If it lies that way already, this is a plain part of `source`.
/// The caller has checked `lies_within`, and that the size in bytes does not overflow.
///
/// A read fetches only the stretches of `source` that it needs, bridging the gaps of up to
/// `widest_gap` bytes, and works in a few hundred kilobytes whatever the layout. From a server,
/// where each read is a request, both numbers are megabytes. See also restaged.h.
BytesPtr strided(BytesPtr source, std::size_t element_bytes, const Layout& layout,
                 std::int64_t widest_gap = kGapOfASystemCall);

}  // namespace anyweights
