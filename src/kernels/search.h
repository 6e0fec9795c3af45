// Finding the scales that round groups of weights with the least error.
//
// Many groups are searched at once, transposed so that each has a lane of a vector to itself. No
// step then needs a sum across lanes, and so the result is the same for any width of vector.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/blocks.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

constexpr std::size_t kLanes = 64;
constexpr std::size_t kLargestGroup = 32;

using Lanes = std::array<float, kLanes>;

/// What a weight is rounded to: the integers of a range, or the levels of IQ4 between these ends.
struct Levels {
  float lowest;
  float highest;
  bool uneven = false;
};

/// For each group: weight = scale * level + offset.
struct alignas(64) Grid {
  Lanes scale;
  Lanes offset;
};

/// How much the error of a weight counts. Large weights matter more to a model than small ones.
enum class Emphasis : std::uint8_t { magnitude, square };

/// `kLanes` groups of 16 or 32 weights.
class Tile {
 public:
  Tile(const float* weights, std::size_t group_size, Levels levels, Isa isa);

  /// Of groups that have their lanes already, and that share their `importance`. It is prepared,
  /// and cannot `round_to`.
  Tile(std::span<const Lanes> weights, const float* importance, Levels levels, Isa isa);

  /// The largest magnitude. It is not finite if any weight is not, and nothing below may be used.
  float largest() const;

  /// The grids that just span each group.
  Grid spanning_from_zero(float target) const;
  Grid spanning_range(bool may_rise) const;

  /// Must come before the next three. `importance` is null, or has a factor for each weight.
  void prepare(Emphasis emphasis, const float* importance);

  /// The best grid with no offset. Each trial takes the weight of largest magnitude to one of
  /// `targets`, rounds, and solves for the scale by least squares.
  Grid fit_from_zero(std::span<const float> targets) const;

  /// The same with an offset, which is not above zero unless it `may_rise`. Each trial spreads the
  /// range of the weights over that of the levels plus one of `stretches`.
  Grid fit_range(std::span<const float> stretches, bool may_rise) const;

  /// The weighted error of rounding to `grid`. Only errors of one group can be compared.
  Lanes error_of(const Grid& grid) const;

  /// The index of each weight's nearest level, in the order of the weights.
  void round_to(const Grid& grid, std::uint8_t* codes) const;

  struct Data {
    using Rows = std::array<Lanes, kLargestGroup>;

    Lanes low;   ///< The least weight of each group.
    Lanes high;  ///< And the greatest.
    /// The search works on weights times this, which lie within [-1, 1], so that no sum overflows.
    Lanes unit;
    Rows values;
    Rows emphasis;
    Levels levels;
  };

 private:
  alignas(64) Data data_;
  const float* weights_ = nullptr;
  std::size_t group_size_;
  Isa isa_;
};

/// Adding this rounds to the nearest integer, ties to even, for magnitudes under 2^22. It needs no
/// SSE4.
constexpr float kRounder = 0x1.8p23F;

inline float round_small(float value) { return (value + kRounder) - kRounder; }

/// Unlike `std::clamp`, this takes a NaN to `low`. It is two instructions, but g++ makes nine of it
/// if the limits are constants, so hot loops read theirs from memory.
inline float limited(float value, float low, float high) {
  value = value > low ? value : low;
  return value < high ? value : high;
}

/// `condition ? a : b` in a form that compilers do not turn into a branch, which would keep the
/// loop around it from being vectorized.
inline float either(bool condition, float a, float b) {
  const std::int32_t mask = -static_cast<std::int32_t>(condition);
  return std::bit_cast<float>((std::bit_cast<std::int32_t>(a) & mask) |
                              (std::bit_cast<std::int32_t>(b) & ~mask));
}

/// 1 / value, or 0 if that would be huge.
inline float inverse_of(float value) { return either(value * value > 0x1p-120F, 1 / value, 0); }

template <bool uneven>
float nearest_level(float value, Levels levels) {
  using blocks::kIq4Levels;
  if constexpr (!uneven) return round_small(limited(value, levels.lowest, levels.highest));
  float level = kIq4Levels[0];
#pragma GCC unroll 16
  for (std::size_t k = 1; k < kIq4Levels.size(); ++k) {
    level = value > (kIq4Levels[k - 1] + kIq4Levels[k]) / 2 ? kIq4Levels[k] : level;
  }
  return level;
}

/// The place of that level among all.
template <bool uneven>
std::int32_t nearest_index(float value, Levels levels) {
  using blocks::kIq4Levels;
  if constexpr (!uneven) {
    return std::bit_cast<std::int32_t>(limited(value, levels.lowest, levels.highest) + kRounder) -
           std::bit_cast<std::int32_t>(levels.lowest + kRounder);
  }
  std::int32_t index = 0;
#pragma GCC unroll 16
  for (std::size_t k = 1; k < kIq4Levels.size(); ++k) {
    index += value > (kIq4Levels[k - 1] + kIq4Levels[k]) / 2 ? 1 : 0;
  }
  return index;
}

}  // namespace anyweights::kernels
