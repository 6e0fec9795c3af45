#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "anyweights/dtype.h"
#include "kernels/isa.h"
#include "kernels/wide.h"

namespace anyweights::kernels {

/// Elements of a widenable type.
struct Elements {
  DType dtype;
  const std::byte* data;

  /// Those that follow the first `count`, which fill whole bytes.
  Elements after(std::size_t count) const {
    const DTypeInfo& type = info(dtype);
    return {dtype, data + (count / type.block_elements * type.block_bytes)};
  }
};

struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// The sums are over pairs of finite values.
struct Comparison {
  Wide a_squared = 0;
  Wide b_squared = 0;
  Wide product = 0;
  Wide error_squared = 0;
  Wide max_error = 0;
  std::uint64_t mismatches = 0;

  Comparison& operator+=(const Comparison& other);
};

/// The result is the same on every instruction set.
Comparison compare(Elements a, Elements b, std::size_t count, Tolerance tolerance,
                   Isa isa = best_isa());

/// A random projection of a tensor's values. Equal values give equal sketches whatever their
/// dtypes, and the distance between two sketches estimates that between the tensors.
using Sketch = std::array<double, 32>;

/// Adds the elements from index `first`, which is a multiple of the sketch's size.
void add_to_sketch(Sketch& sketch, Elements values, std::uint64_t first, std::size_t count);

}  // namespace anyweights::kernels
