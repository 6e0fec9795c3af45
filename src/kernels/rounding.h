// Rounding weights to the codes of the schemes that keep their scales in tensors of their own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "anyweights/dtype.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

constexpr std::array<float, 16> kNf4Levels = {-1.0F,
                                              -0.6961928009986877F,
                                              -0.5250730514526367F,
                                              -0.39491748809814453F,
                                              -0.28444138169288635F,
                                              -0.18477343022823334F,
                                              -0.09105003625154495F,
                                              0.0F,
                                              0.07958029955625534F,
                                              0.16093020141124725F,
                                              0.24611230194568634F,
                                              0.33791524171829224F,
                                              0.44070982933044434F,
                                              0.5626170039176941F,
                                              0.7229568362236023F,
                                              1.0F};

constexpr float kLargestFp4 = 6;
constexpr float kLargestFp8 = 448;

/// With more bits a search gains little, and the rounding of a scale would undo it.
constexpr unsigned kMostSearchedBits = 5;

/// What a code stands for, before it is scaled.
enum class Codes : std::uint8_t {
  centred,  ///< An integer, less half of their number.
  affine,   ///< An integer. Each group has a bias too.
  int8,
  fp8,  ///< E4M3.
  fp4,  ///< E2M1.
  nf4,
};

struct Rounding {
  Codes codes;
  unsigned bits;
  /// Scales and biases are values of this type: F32, F16 or BF16, or for FP4, F8_E4M3 or F8_E8M0.
  DType scale_type;
  /// weight = level * scale / divisor
  float divisor = 1;
};

/// The scale and the bias of each group.
struct Grids {
  float* scales;
  float* biases;
};

/// Raises `largest[i]` to the largest magnitude in run `i` of `weights`, or to NaN. The last run
/// may be short.
void raise_to_largest(std::span<const float> weights, std::size_t run, float* largest,
                      Isa isa = best_isa());

/// The scale that takes `largest` to the highest level. It is above zero.
float spanning_scale(const Rounding& rounding, float largest);

/// Searches the grid that rounds each group of 16, 32, 64 or 128 finite weights best. `importance`
/// is null, or has a factor in (0, 1] for the error of each. A grid depends on its own group alone.
void search_grids(const Rounding& rounding, std::span<const float> weights, std::size_t group_size,
                  const float* importance, Grids grids, Isa isa = best_isa());

/// Gives each weight the byte of its nearest code. The last group may be short.
void round_to_codes(const Rounding& rounding, std::span<const float> weights,
                    std::size_t group_size, Grids grids, std::uint8_t* codes, Isa isa = best_isa());

}  // namespace anyweights::kernels
