// The ternary types and MXFP4, whose blocks have one scale and little to choose it from.
#pragma once

#include <span>

#include "anyweights/dtype.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

/// The largest magnitude that the type takes, or 0 if it is of another kind.
float range_of_one_scale(DType dtype);

/// As `quantize`, for weights that are within that range.
void quantize_with_one_scale(DType dtype, std::span<const float> weights, const float* importance,
                             std::byte* out, Isa isa);

}  // namespace anyweights::kernels
