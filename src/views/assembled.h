// Arrays that a file stores in pieces, or only in part.
#pragma once

#include <cstdint>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/dtype.h"

namespace anyweights {

/// A box within an array. Its `data` is dense and row-major.
struct Tile {
  Shape start;
  Shape shape;
  BytesPtr data;
};

/// The array that `tiles` make up. Null unless straight cuts, one after another, divide the array
/// into exactly these tiles. The caller has checked the size in bytes of the array and of each
/// tile.
BytesPtr assembled(std::vector<Tile> tiles, const Shape& shape);

/// `values` and then copies of the last of them, `count` elements in all; zeros if there are none.
/// The caller has checked that `values` are whole elements, and no more than `count`.
BytesPtr padded(const BytesPtr& values, std::size_t element_bytes, std::uint64_t count);

}  // namespace anyweights
