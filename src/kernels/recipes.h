// The block types that round each weight by itself: their levels, their scales and their packing.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "anyweights/dtype.h"
#include "kernels/blocks.h"
#include "kernels/floats.h"
#include "kernels/search.h"

namespace anyweights::kernels {

constexpr float kLargestHalf = 65504;
constexpr std::size_t kTileWeights = kLanes * kLargestGroup;

// What the blocks of one tile store.
struct Choice {
  std::array<blocks::F16, kLanes> d;         // For each block.
  std::array<blocks::F16, kLanes> d_offset;  // For each block.
  blocks::Octets<kLanes> scales;             // For each group, counted from the lowest multiple.
  blocks::Octets<kLanes> minimums;           // For each group.
  alignas(64) blocks::Octets<kTileWeights> codes;
};

struct Recipe {
  DType dtype;
  /// Of `count` blocks, each with so many weights and groups.
  void (*pack_blocks)(const Choice&, std::size_t count, std::size_t weights, std::size_t groups,
                      std::byte* out);
  std::size_t group_size;
  Levels levels;  ///< If they start at zero, the type has offsets.
  /// For `Tile::fit_from_zero` or `Tile::fit_range`.
  std::span<const float> trials;
  /// Whether to search even with no importance. Otherwise plain rounding is as good as ggml's.
  bool searches = false;
  /// The multiples of `d` that the scale of a group may be, if a block has several groups.
  Levels multiples = {1, 1};
  /// How many multiples below and above the fitted scale to try.
  int below = 0;
  int above = 1;

  bool has_offset() const { return levels.lowest == 0; }
  bool is_grouped() const { return multiples.lowest != multiples.highest; }
};

/// Null if `dtype` is of another kind.
const Recipe* recipe_for(DType dtype);

// Rounds in place. Far below the normal range of F16 it rounds away from zero, since too small a
// scale would clip the weights.
inline void round_to_halves(float* __restrict values, blocks::F16* __restrict halves,
                            std::size_t count) {
  constexpr float kLeastNormal = 0x1p-14F;
  constexpr float kLeastStep = 0x1p-24F;
  for (std::size_t i = 0; i < count; ++i) {
    const float magnitude = limited(std::fabs(values[i]), 0, kLargestHalf);
    // Adding this rounds to the step that F16 has at that magnitude.
    const std::uint32_t exponent =
        std::bit_cast<std::uint32_t>(limited(magnitude, kLeastNormal, kLargestHalf)) &
        f32::kInfinity;
    const auto aligner = std::bit_cast<float>(exponent + (Half::kShift << f32::kMantissaBits));
    float rounded = (magnitude + aligner) - aligner;
    rounded += either(rounded < 0.98F * magnitude, kLeastStep, 0);
    const std::uint32_t steps =
        std::bit_cast<std::uint32_t>(rounded + aligner) - std::bit_cast<std::uint32_t>(aligner);
    const std::uint32_t base =
        (exponent - std::bit_cast<std::uint32_t>(kLeastNormal)) >> Half::kShift;
    const std::uint32_t sign = std::bit_cast<std::uint32_t>(values[i]) & f32::kSign;
    halves[i] = static_cast<blocks::F16>((base + steps) | sign >> Half::kSignShift);
    values[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(rounded) | sign);
  }
}

// The value of largest magnitude. With the sign as their lowest bit, floats compare as integers.
template <std::size_t size>
float farthest_of(const float* values) {
  std::uint32_t farthest = 0;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < size; ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(values[i]);
    farthest = std::max(farthest, bits << 1 | bits >> 31);
  }
  return std::bit_cast<float>(std::rotr(farthest, 1));
}

}  // namespace anyweights::kernels
