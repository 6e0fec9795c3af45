// Giving each row of weights a lane of a vector.
#pragma once

#include "kernels/search.h"

namespace anyweights::kernels {

/// Fills `columns`, whose number is a multiple of 4, from `rows` rows that lie `stride` apart.
/// Lanes that have no row get zeros.
void transpose(const float* values, std::size_t stride, std::size_t rows, std::span<Lanes> columns,
               Isa isa);

}  // namespace anyweights::kernels
