// Views that change each element on its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "anyweights/bytes.h"
#include "anyweights/dtype.h"
#include "kernels/elementwise.h"

namespace anyweights {

struct CastCounts {
  std::atomic<std::uint64_t> overflows = 0;
  std::atomic<std::uint64_t> underflows = 0;
};

/// Each read adds the values that were lost in it to `counts`, unless that is null.
BytesPtr cast_view(BytesPtr source, DType from, DType to, std::shared_ptr<CastCounts> counts = {});

/// `source`, with `change` applied to each run of whole blocks that is read.
BytesPtr changed(const BytesPtr& source, DType dtype,
                 std::function<void(std::span<std::byte>)> change);

/// The same for a change that undoes itself, which is therefore the way back too.
BytesPtr changed_both_ways(const BytesPtr& source, DType dtype,
                           const std::function<void(std::span<std::byte>)>& change);

/// Big-endian elements as little-endian ones.
BytesPtr byte_swapped(BytesPtr source, DType dtype);

BytesPtr negated(BytesPtr source, DType dtype, bool real, bool imaginary);

/// Fields of 2 or 4 bits as one byte each.
BytesPtr unpacked(const BytesPtr& source, unsigned bits);

/// `count` fields of any width as one byte each. `source` holds at least `packed_bytes`.
BytesPtr unpacked(const BytesPtr& source, std::uint64_t count, kernels::BitFields fields);

inline std::uint64_t packed_bytes(std::uint64_t count, unsigned bits) {
  return (count / 8 * bits) + (((count % 8 * bits) + 7) / 8);
}

/// The same in words of 32 bits.
inline std::uint64_t words_for(std::uint64_t count, unsigned bits) {
  return (packed_bytes(count, bits) + 3) / 4;
}

/// The reverse of `unpacked`, for an even number of 4-bit fields.
BytesPtr packed_nibbles(const BytesPtr& source);

}  // namespace anyweights
