// How large the weights are in each column and each row of a matrix.
#pragma once

#include <span>

#include "kernels/isa.h"

namespace anyweights::kernels {

/// Adds the square of each weight of `row` to `sums`, raises `peaks` to it, and returns the sum of
/// those squares.
float add_squares(std::span<const float> row, float* sums, float* peaks, Isa isa = best_isa());

}  // namespace anyweights::kernels
