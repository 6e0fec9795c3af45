#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "anyweights/dtype.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

/// True of the floating types of 8 bits or more.
bool is_castable(DType dtype);

struct CastLosses {
  std::uint64_t overflows = 0;
  std::uint64_t underflows = 0;  ///< Values that became zero.

  bool operator==(const CastLosses&) const = default;
};

/// Converts `count` elements between castable types.
/// The arrays need no alignment, and must not overlap.
CastLosses cast(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count,
                Isa isa = best_isa());

/// The same from F32, and faster for not counting what is lost.
void narrow(std::span<const float> values, DType to, std::byte* out, Isa isa = best_isa());

}  // namespace anyweights::kernels
