// The nearest level and the nearest code of each kind, with no branch, for vectorized loops.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/floats.h"
#include "kernels/rounding.h"
#include "kernels/search.h"

namespace anyweights::kernels {

/// The ends of the levels.
inline Levels levels_of(const Rounding& rounding) {
  const auto count = static_cast<float>(1U << rounding.bits);
  switch (rounding.codes) {
    case Codes::affine: return {0, count - 1};
    case Codes::fp8: return {-kLargestFp8, kLargestFp8};
    case Codes::fp4: return {-kLargestFp4, kLargestFp4};
    case Codes::nf4: return {-1, 1};
    default: return {-count / 2, (count / 2) - 1};
  }
}

/// NF4 compares with fifteen midpoints, so it does that in 16 bits, of which a vector has more.
constexpr float kFixedOne = 0x1p14F;

constexpr std::int16_t as_fixed(float value) {
  return static_cast<std::int16_t>(value * kFixedOne);
}

inline std::int16_t limited_fixed(float value) {
  const auto wide = static_cast<std::int32_t>(value * kFixedOne);
  return static_cast<std::int16_t>(std::min(std::max(wide, -0x7FFF), 0x7FFF));
}

constexpr std::int16_t nf4_midpoint(std::size_t above) {
  return as_fixed((kNf4Levels[above - 1] + kNf4Levels[above]) / 2);
}

/// For FP4, `value` is a magnitude.
template <Codes codes>
float nearest(float value, Levels levels) {
  if constexpr (codes == Codes::fp4) {
    // Adding this rounds to halves below 2, to ones below 4, and to twos from there on.
    // Magnitudes are compared as integers, for which there is one instruction.
    constexpr auto kLargest = std::bit_cast<std::int32_t>(kLargestFp4);
    constexpr auto kOne = std::bit_cast<std::int32_t>(1.0F);
    constexpr std::int32_t kExponent = f32::kInfinity;
    const std::int32_t bits = std::min(std::bit_cast<std::int32_t>(value), kLargest);
    const auto aligner =
        std::bit_cast<float>(std::max(bits & kExponent, kOne) + (22 << f32::kMantissaBits));
    value = std::bit_cast<float>(bits);
    return (value + aligner) - aligner;
  } else if constexpr (codes == Codes::nf4) {
    const std::int16_t fixed = limited_fixed(value);
    std::int16_t level = as_fixed(kNf4Levels[0]);
#pragma GCC unroll 16
    for (std::size_t k = 1; k < kNf4Levels.size(); ++k) {
      const auto is_above = static_cast<std::int16_t>(-static_cast<int>(fixed > nf4_midpoint(k)));
      const int rise = as_fixed(kNf4Levels[k]) - as_fixed(kNf4Levels[k - 1]);
      level = static_cast<std::int16_t>(level + (is_above & rise));
    }
    return static_cast<float>(level) / kFixedOne;
  } else {
    return round_small(limited(value, levels.lowest, levels.highest));
  }
}

template <Codes codes>
std::int32_t nearest_code(float value, Levels levels) {
  if constexpr (codes == Codes::fp8) {
    return E4M3::encode(value).bits;
  } else if constexpr (codes == Codes::fp4) {
    constexpr std::int32_t kBelowOne = (f32::power_of_two(0) >> 22) - 2;
    const float level = nearest<codes>(std::fabs(value), levels);
    // The bits of a half give 0 and those of zero less, where their codes are 1 and 0.
    const std::int32_t code = (std::bit_cast<std::int32_t>(level) >> 22) - kBelowOne;
    const std::int32_t magnitude = std::max(code, static_cast<std::int32_t>(code >= 0));
    return magnitude | (std::bit_cast<std::int32_t>(value) >> 28 & 8);
  } else if constexpr (codes == Codes::nf4) {
    const std::int16_t fixed = limited_fixed(value);
    std::int16_t code = 0;
#pragma GCC unroll 16
    for (std::size_t k = 1; k < kNf4Levels.size(); ++k) {
      code = static_cast<std::int16_t>(code + static_cast<int>(fixed > nf4_midpoint(k)));
    }
    return code;
  } else {
    const float lowest = codes == Codes::int8 ? 0 : levels.lowest;
    return static_cast<std::int32_t>(nearest<codes>(value, levels) - lowest);
  }
}

/// The value of F32, F16 or BF16 that is nearest to `value`, or the next towards infinity.
inline float stored_as(DType type, float value, bool outwards = false) {
  const auto round = [&]<class Type>(Type /*type*/) {
    auto bits = Type::encode(value).bits;
    if (outwards && std::fabs(Type::decode(bits)) < std::fabs(value)) ++bits;
    return Type::decode(bits);
  };
  return type == DType::F16 ? round(Half()) : type == DType::BF16 ? round(Bfloat()) : value;
}

/// Scales are at least this, since readers divide by them.
inline float least_scale(DType type) { return type == DType::F16 ? 0x1p-24F : 0x1p-59F; }

}  // namespace anyweights::kernels
