#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace anyweights::kernels {

/// One dimension of a copy. Strides are in bytes, and may be zero or negative.
struct Axis {
  std::int64_t count;
  std::int64_t in_stride;
  std::int64_t out_stride;
};

/// Copies a box of elements from one layout to another, in tiles where that is a transpose.
void gather(const std::byte* in, std::byte* out, std::vector<Axis> axes, std::size_t element_bytes);

}  // namespace anyweights::kernels
