#pragma once

#include <cstddef>
#include <span>

#include "anyweights/dtype.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

/// True of every real type whose layout is defined. The 6-bit types have no agreed packing.
bool is_widenable(DType dtype);

/// Whether a float holds every value of a widenable type.
bool fits_float(DType dtype);

/// Reads the elements of such a type as floats. Which NaN a NaN becomes is up to the CPU.
void widen(DType dtype, const std::byte* in, std::span<float> out, Isa isa = best_isa());

/// Reads elements as doubles, which is exact for all but the 64-bit integers.
void widen(DType dtype, const std::byte* in, std::span<double> out, Isa isa = best_isa());

}  // namespace anyweights::kernels
