// The pump reads an array in pieces, and each piece of a transposed one draws on all of its source.
// So the time would grow with the square of the size. Larger pieces only put that off, and pieces
// in the source's order would not suit a hash, a pipe or a quantizer.
//
// Here reads go straight through until they have wasted about one pass. Then the array is copied,
// in tiles that are cheap in both orders, to a temporary file, which goes once it has been read.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "anyweights/dtype.h"
#include "views/block_view.h"

namespace anyweights {

/// A dense array whose source holds the elements in another order.
class Rearranged : public BlockView {
 public:
  using BlockView::block_bytes;

  virtual Shape dimensions() const = 0;

  /// The cost of a read, in bytes of the source. Each extra call to the source adds a fixed cost.
  virtual double cost_of(std::uint64_t offset, std::uint64_t size) const = 0;

  /// Whether each byte of the source is fetched or unpacked, and not merely copied.
  virtual bool is_costly_to_repeat() const;

  /// A box of about `bytes` that is cheap to read.
  virtual Shape tile_shape(std::uint64_t bytes) const = 0;

  /// Tiles are read in the order of this number.
  virtual std::int64_t place_of(const Shape& /*start*/) const { return 0; }

  /// The same elements in the order of the source, or null.
  virtual BytesPtr in_stored_order() const { return nullptr; }

  /// Fills `out` with a box of the array, dense and row-major.
  virtual void read_tile(const Shape& start, const Shape& shape,
                         std::span<std::byte> out) const = 0;

 protected:
  using BlockView::BlockView;

  /// Grows `tile` by whole multiples, from its last dimension on, up to `bytes`.
  Shape widened(Shape tile, std::uint64_t bytes) const;
};

/// The same bytes, at a cost that is linear in their size however they are read, if the temporary
/// folder has room for them.
BytesPtr restaged(std::shared_ptr<const Rearranged> array);

/// The elements of `bytes`, in whatever order is cheapest to read.
BytesPtr in_any_order(const BytesPtr& bytes);

}  // namespace anyweights
