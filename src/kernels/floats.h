// Each floating type as a pair of branch-free functions, to and from float, that a compiler can
// vectorize. They round to nearest, ties to even, and treat what is out of range as torch does.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace anyweights::kernels {

template <class Bits>
struct Encoded {
  Bits bits;
  /// 1 if the value was out of range. An infinity is not, if the type has one. With a `bool` here,
  /// g++ vectorizes no loop that encodes.
  std::uint32_t overflowed;
};

constexpr std::uint32_t one_if(bool condition) { return condition ? 1 : 0; }

namespace f32 {
constexpr std::uint32_t kSign = 0x80000000;
constexpr std::uint32_t kInfinity = 0x7F800000;
constexpr std::uint32_t kNan = 0x7FC00000;
constexpr int kMantissaBits = 23;
constexpr int kBias = 127;

constexpr std::uint32_t power_of_two(int exponent) {
  return static_cast<std::uint32_t>(exponent + kBias) << kMantissaBits;
}

// Magnitudes have no sign bit, and signed comparisons are the cheap ones in vector code.
constexpr bool above(std::uint32_t a, std::uint32_t b) {
  return static_cast<std::int32_t>(a) > static_cast<std::int32_t>(b);
}

// Drops the low `bits` bits, rounding to even.
template <int bits>
constexpr std::uint32_t round_off(std::uint32_t value) {
  return (value + (1U << (bits - 1)) - 1 + ((value >> bits) & 1)) >> bits;
}
}  // namespace f32

/// What a type does past its largest finite number.
enum class Beyond : std::uint8_t {
  infinity,  ///< As in IEEE 754: infinity, then NaNs.
  saturate,  ///< "FN": one NaN and no infinity. Large values become the largest number.
  nan,       ///< "FNUZ": no infinity, and NaN in the place of -0. Large values become NaN.
};

template <class Storage, int exponent_bits, int mantissa_bits, int bias, Beyond beyond>
struct Minifloat {
  using Bits = Storage;

  static constexpr int kShift = f32::kMantissaBits - mantissa_bits;
  static constexpr int kSignShift = 31 - exponent_bits - mantissa_bits;
  static constexpr std::uint32_t kSign = f32::kSign >> kSignShift;
  static constexpr std::uint32_t kOnes = kSign - 1;
  static constexpr std::uint32_t kInfinity = kOnes >> mantissa_bits << mantissa_bits;
  static constexpr std::uint32_t kRebias = f32::power_of_two(-bias);
  static constexpr bool kIeee = beyond == Beyond::infinity;
  static constexpr bool kFnuz = beyond == Beyond::nan;
  static constexpr std::uint32_t kLargest = kIeee ? kInfinity - 1 : kOnes - (kFnuz ? 0 : 1);
  static constexpr std::uint32_t kNan = kFnuz ? kSign : kOnes;
  /// The bits of the largest float that rounds to zero.
  static constexpr std::uint32_t kVanishing = f32::power_of_two(-bias - mantissa_bits);
  static constexpr std::uint32_t kTooLarge = kLargest + (beyond == Beyond::saturate ? 0 : 1);

  static float decode(Bits bits) {
    constexpr auto kStep = std::bit_cast<float>(f32::power_of_two(1 - bias - mantissa_bits));
    const std::uint32_t code = bits & kOnes;
    const float subnormal = static_cast<float>(static_cast<std::int32_t>(code)) * kStep;
    std::uint32_t result = (code << kShift) + kRebias;
    result =
        f32::above(1U << mantissa_bits, code) ? std::bit_cast<std::uint32_t>(subnormal) : result;
    result = (kFnuz ? bits == kNan : f32::above(code, kLargest)) ? f32::kNan : result;
    result = kIeee && code == kInfinity ? f32::kInfinity : result;
    return std::bit_cast<float>(result | (bits & kSign) << kSignShift);
  }

  static Encoded<Bits> encode(float value) {
    // Adding this makes the hardware round a small value to our subnormal step.
    constexpr std::uint32_t kAligner = f32::power_of_two(1 - bias + kShift);
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & ~f32::kSign;
    const float aligned = std::bit_cast<float>(magnitude) + std::bit_cast<float>(kAligner);
    std::uint32_t code = f32::above(f32::power_of_two(1 - bias), magnitude)
                             ? std::bit_cast<std::uint32_t>(aligned) - kAligner
                             : f32::round_off<kShift>(magnitude - kRebias);
    // Both differences are negative if the value is too large, and is a number that counts.
    const std::uint32_t overflowed =
        ((kLargest - code) & (magnitude - f32::kInfinity - (kIeee ? 0 : 1))) >> 31;
    code = f32::above(code, kLargest) ? kTooLarge : code;
    code = f32::above(magnitude, f32::kInfinity) ? kNan : code;
    const std::uint32_t sign = kFnuz && code == 0 ? 0 : (bits & f32::kSign) >> kSignShift;
    return {static_cast<Bits>(code | sign), overflowed};
  }
};

using Half = Minifloat<std::uint16_t, 5, 10, 15, Beyond::infinity>;
using E5M2 = Minifloat<std::uint8_t, 5, 2, 15, Beyond::infinity>;
using E4M3 = Minifloat<std::uint8_t, 4, 3, 7, Beyond::saturate>;
using E5M2Fnuz = Minifloat<std::uint8_t, 5, 2, 16, Beyond::nan>;
using E4M3Fnuz = Minifloat<std::uint8_t, 4, 3, 8, Beyond::nan>;

struct Bfloat {
  using Bits = std::uint16_t;

  static constexpr std::uint32_t kVanishing = 0x8000;

  static float decode(Bits bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  static Encoded<Bits> encode(float value) {
    constexpr std::uint32_t kRoundsToInfinity = 0x7F7F8000;
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & ~f32::kSign;
    const bool nan = f32::above(magnitude, f32::kInfinity);
    return {static_cast<Bits>(nan ? f32::kNan >> 16 : f32::round_off<16>(bits)),
            one_if(magnitude - kRoundsToInfinity < f32::kInfinity - kRoundsToInfinity)};
  }
};

/// A bare exponent, with no sign, no zero and no infinity. Halfway values round up.
struct E8M0 {
  using Bits = std::uint8_t;

  static constexpr std::uint32_t kNan = 0xFF;
  static constexpr std::uint32_t kVanishing = 0;
  static constexpr std::uint32_t kHalf = 1U << (f32::kMantissaBits - 1);

  static float decode(Bits bits) {
    const std::uint32_t power = bits == 0 ? kHalf : std::uint32_t{bits} << f32::kMantissaBits;
    return std::bit_cast<float>(bits == kNan ? f32::kNan : power);
  }

  static Encoded<Bits> encode(float value) {
    const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & ~f32::kSign;
    std::uint32_t code = magnitude == kHalf ? 0 : (magnitude + kHalf) >> f32::kMantissaBits;
    code = code > kNan ? kNan : code;
    return {static_cast<Bits>(code),
            one_if(code == kNan) & one_if(!f32::above(magnitude, f32::kInfinity))};
  }
};

/// Here the narrowing is `decode`. Torch too takes every narrower type by way of float.
struct Double {
  using Bits = double;

  static constexpr std::uint32_t kVanishing = 0;

  static float decode(Bits bits) { return static_cast<float>(bits); }
  static Encoded<Bits> encode(float value) { return {value, 0}; }
};

}  // namespace anyweights::kernels
