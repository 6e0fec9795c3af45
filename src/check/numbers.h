#pragma once

#include <cstdint>
#include <span>

#include "anyweights/checkpoint.h"
#include "core/errors.h"
#include "io/pump.h"
#include "kernels/compare.h"
#include "kernels/elementwise.h"

namespace anyweights {

/// A tensor as a run of real numbers, in which a complex element counts as two.
class Numbers {
 public:
  explicit Numbers(const Tensor& tensor)
      : tensor_(tensor), type_(info(kernels::component_of(tensor.dtype))) {}

  DType dtype() const { return type_.dtype; }
  std::uint64_t count() const {
    return tensor_.data->size() / type_.block_bytes * type_.block_elements;
  }
  std::size_t bytes_for(std::uint64_t count) const {
    return count / type_.block_elements * type_.block_bytes;
  }

  /// Reads the numbers of `piece` into the start of `room`.
  kernels::Elements read(const Piece& piece, std::span<std::byte> room) const {
    reading_tensor(tensor_.name, [&] {
      tensor_.data->read(bytes_for(piece.offset), room.first(bytes_for(piece.size)));
    });
    return {type_.dtype, room.data()};
  }

 private:
  const Tensor& tensor_;
  const DTypeInfo& type_;
};

}  // namespace anyweights
