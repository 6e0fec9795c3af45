// Small integers that stand for the entries of a table.
#pragma once

#include <cstdint>

#include "anyweights/bytes.h"
#include "anyweights/checkpoint.h"

namespace anyweights {

struct Palettes {
  static constexpr std::uint64_t kLargestEntry = 256;

  BytesPtr tables;  ///< One for each box of the shape `block`, as in `scaled_by_blocks`.
  Shape block;
  std::uint64_t entries = 0;      ///< In each table: a power of two that every index lies below.
  std::uint64_t entry_bytes = 0;  ///< At most `kLargestEntry`.
};

/// The entry for each of `indices`, which are U8. The caller has checked the size of the tables.
BytesPtr looked_up(const Tensor& indices, Palettes palettes);

}  // namespace anyweights
