#pragma once

#include <cstddef>
#include <cstdint>

#include "anyweights/dtype.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

/// True of the floating types of 8 bits or more.
bool is_castable(DType dtype);

/// Converts `count` elements between castable types, and returns how many overflowed.
/// The arrays need no alignment, and must not overlap.
std::uint64_t cast(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count,
                   Isa isa = best_isa());

}  // namespace anyweights::kernels
