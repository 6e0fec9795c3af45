// ggml's block types, to and from floats.
#pragma once

#include <cstddef>
#include <span>

#include "anyweights/dtype.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

/// The largest magnitude that `quantize` takes for a type, whose scales are F16. It is 0 for a type
/// that cannot be made.
float quantizable_range(DType dtype);

/// Encodes whole blocks of `weights`. `importance` is null, or has a positive factor of at most 1
/// for the error of each weight. The bytes of a block depend on nothing but its own weights.
///
/// Returns the largest magnitude that it met. If that is NaN or out of range, `out` is not valid.
float quantize(DType dtype, std::span<const float> weights, const float* importance, std::byte* out,
               Isa isa = best_isa());

struct Feedback;

bool takes_feedback(DType dtype);

/// The same for whole rows of such a type, which `spans` cover. The bytes of a row depend on no
/// other row. It is fastest for a multiple of `kLanes` rows.
float quantize_rows(DType dtype, std::span<const float> weights, std::span<const Feedback> spans,
                    std::byte* out, Isa isa = best_isa());

/// NaN if any of `values` is.
float largest_magnitude(std::span<const float> values);

bool is_dequantizable(DType dtype);

/// Decodes whole blocks, with the very roundings of ggml.
void dequantize(DType dtype, const std::byte* in, std::span<float> out);

}  // namespace anyweights::kernels
