// Arithmetic on numbers that come from a file.
#pragma once

#include <cstdint>
#include <optional>

namespace anyweights {

/// Results stay within 63 bits, so that they are valid as signed sizes and offsets too.
/// An empty operand gives an empty result.
using Checked = std::optional<std::uint64_t>;

inline Checked checked_add(Checked a, Checked b) {
  std::int64_t sum = 0;
  if (!a || !b || __builtin_add_overflow(*a, *b, &sum)) return std::nullopt;
  return sum;
}

inline Checked checked_multiply(Checked a, Checked b) {
  std::int64_t product = 0;
  if (!a || !b || __builtin_mul_overflow(*a, *b, &product)) return std::nullopt;
  return product;
}

/// Whether `size` bytes from `offset` lie within `total` bytes.
inline bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t total) {
  return offset <= total && size <= total - offset;
}

}  // namespace anyweights
