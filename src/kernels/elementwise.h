// Small operations on whole elements. No array needs alignment.
#pragma once

#include <cstddef>
#include <span>

#include "anyweights/dtype.h"

namespace anyweights::kernels {

/// The type of the real and imaginary parts of a complex type, or else `dtype` itself.
DType component_of(DType dtype);

void swap_bytes(DType dtype, std::span<std::byte> values);

/// Negates the real parts, the imaginary parts, or both. Integers wrap.
void negate(DType dtype, std::span<std::byte> values, bool real, bool imaginary);

/// sums += values. Integers wrap, and booleans take "or".
void accumulate(DType dtype, std::span<std::byte> sums, const std::byte* values);

/// Spreads fields of 2 or 4 bits, the lowest first, to one byte each.
void unpack_bits(const std::byte* in, std::span<std::byte> out, unsigned bits);

/// Integers of 1 to 8 bits that follow each other with no gap.
struct BitFields {
  unsigned bits = 8;
  bool is_signed = false;
  bool high_first = false;  ///< Whether each byte is filled from its highest bit.
};

/// Spreads such fields to one byte each. `in` has one byte to spare after the last field.
void unpack_fields(const std::byte* in, std::span<std::byte> out, BitFields fields);

/// Joins the low halves of each two bytes, the first lowest.
void pack_nibbles(const std::byte* in, std::span<std::byte> out);

}  // namespace anyweights::kernels
