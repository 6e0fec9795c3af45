// Tensors in ggml's block types, from floats and to floats.
#pragma once

#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

bool is_block_type(DType dtype);

/// Whether `as_floats` takes it: a block type, or a floating one of 8 bits or more.
bool is_real(DType dtype);

/// A tensor of a block type as F32, with absent data if the type cannot be decoded. Any other
/// tensor comes back as it is.
Tensor decoded(Tensor tensor);

/// A floating or block tensor in a floating type.
Tensor as_floats(const Tensor& tensor, DType dtype = DType::F32);

/// The largest magnitude that `encoded` takes for a type.
float range_of(DType dtype);

/// Throws, for a tensor that is being quantized, unless its `largest` magnitude is finite.
void require_finite(float largest);

constexpr const char* kTooLargeForType = "too_large_for_type";

/// Throws unless that magnitude is finite, and within the range of `dtype`.
void require_in_range(float largest, DType dtype);

/// `tensor`, which is floating or of a block type, as F32, F16, BF16 or a block type that can be
/// made. `importance` is empty, or has factors in (0, 1] for the columns of each matrix of a stack.
/// The caller has checked that, and that rows are whole blocks.
///
/// Reading throws on a value that is not finite, and on one beyond `range_of`, for which the
/// code is `kTooLargeForType`.
Tensor encoded(const Tensor& tensor, DType dtype, std::vector<float> importance = {});

}  // namespace anyweights
