// The algebra of adapters. Every tensor here is F32, is not empty, and has been checked to fit.
#pragma once

#include <cstdint>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// The matrix product of `left` [rows, rank] and `right` [rank, columns], times `scale`. It is
/// added to `base`, unless that is null. The factors stay in memory only while it is being read.
BytesPtr product(const Tensor& left, const Tensor& right, float scale = 1,
                 const BytesPtr& base = {});

Tensor transposed_matrix(Tensor matrix);

/// The Kronecker product of two matrices.
BytesPtr kronecker(const Tensor& a, const Tensor& b);

/// DoRA's normalization. Sees `values` as [any, number of magnitudes, `inner`], and scales each
/// slice of the middle axis so that its L2 norm is its magnitude.
BytesPtr with_norms(const BytesPtr& values, const BytesPtr& magnitudes, std::uint64_t inner);

}  // namespace anyweights
