// The blocks that ggml's types are stored in, and the bit fields within them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace anyweights::kernels::blocks {

template <std::size_t size>
using Octets = std::array<std::uint8_t, size>;

using F16 = std::uint16_t;

/// `size` fields of `bits` bits. The first `run` lie in the lowest bits of `run` bytes, the next
/// `run` in the bits above those, and so on; when those bytes are full, the next `run` follow.
template <std::size_t size, unsigned bits, std::size_t run>
struct Fields {
  static constexpr std::size_t kPerByte = 8 / bits;
  static constexpr unsigned kMask = (1U << bits) - 1;

  Octets<size / kPerByte> bytes;

  /// Stores the bits of each code from bit `shift` up.
  void pack(const std::uint8_t* __restrict codes, unsigned shift = 0) {
    if constexpr (bits == 1 && run == 1) {
      for (std::size_t i = 0; i < bytes.size(); ++i) {
        std::uint64_t eight = 0;
        std::memcpy(&eight, codes + (8 * i), sizeof eight);
        // The product has the lowest bit of each byte in its top byte.
        bytes[i] = static_cast<std::uint8_t>(
            (eight >> shift & 0x0101010101010101) * 0x0102040810204080 >> 56);
      }
      return;
    }
    for (std::size_t start = 0; start < bytes.size(); start += run) {
#pragma GCC unroll 1
      for (std::size_t i = 0; i < run; ++i) {
        unsigned byte = 0;
        for (std::size_t k = 0; k < kPerByte; ++k) {
          byte |= (codes[(start * kPerByte) + (k * run) + i] >> shift & kMask) << (k * bits);
        }
        bytes[start + i] = static_cast<std::uint8_t>(byte);
      }
    }
  }

  /// The fields, moved up by `shift` bits and joined with `codes`.
  Octets<size> unpack(Octets<size> codes = {}, unsigned shift = 0) const {
    for (std::size_t start = 0; start < bytes.size(); start += run) {
      for (std::size_t k = 0; k < kPerByte; ++k) {
        for (std::size_t i = 0; i < run; ++i) {
          codes[(start * kPerByte) + (k * run) + i] |=
              static_cast<std::uint8_t>((bytes[start + i] >> (k * bits) & kMask) << shift);
        }
      }
    }
    return codes;
  }
};

/// Eight scales and eight minimums of 6 bits each.
struct ScalesAndMinimums {
  Octets<12> bytes;

  void pack(const std::uint8_t* scales, const std::uint8_t* minimums) {
    for (std::size_t i = 0; i < 4; ++i) {
      bytes[i] = static_cast<std::uint8_t>(scales[i] | scales[i + 4] >> 4 << 6);
      bytes[i + 4] = static_cast<std::uint8_t>(minimums[i] | minimums[i + 4] >> 4 << 6);
      bytes[i + 8] = static_cast<std::uint8_t>((scales[i + 4] & 15) | minimums[i + 4] << 4);
    }
  }
  int scale(std::size_t i) const {
    return i < 4 ? bytes[i] & 63 : (bytes[i + 4] & 15) | bytes[i - 4] >> 6 << 4;
  }
  int minimum(std::size_t i) const {
    return i < 4 ? bytes[i + 4] & 63 : bytes[i + 4] >> 4 | bytes[i] >> 6 << 4;
  }
};

// In each, `d` is the scale of the block. `low` and `high` are the bits of a code for each weight.
// clang-format off
struct Q40 { F16 d; Fields<32, 4, 16> low; };
struct Q41 { F16 d; F16 offset; Fields<32, 4, 16> low; };
struct Q50 { F16 d; Fields<32, 1, 1> high; Fields<32, 4, 16> low; };
struct Q51 { F16 d; F16 offset; Fields<32, 1, 1> high; Fields<32, 4, 16> low; };
struct Q80 { F16 d; std::array<std::int8_t, 32> levels; };
struct Iq4Nl { F16 d; Fields<32, 4, 16> low; };

// These have 256 weights, in groups of 16 or 32 whose scales are small multiples of `d`, and whose
// minimums are small multiples of `-d_minimum`.
struct Q2K { Fields<32, 4, 16> scales_then_minimums; Fields<256, 2, 32> low; F16 d; F16 d_minimum; };
struct Q3K { Fields<256, 1, 32> high; Fields<256, 2, 32> low;
             Fields<16, 4, 8> scales_low; Fields<16, 2, 4> scales_high; F16 d; };
struct Q4K { F16 d; F16 d_minimum; ScalesAndMinimums groups; Fields<256, 4, 32> low; };
struct Q5K { F16 d; F16 d_minimum; ScalesAndMinimums groups;
             Fields<256, 1, 32> high; Fields<256, 4, 32> low; };
struct Q6K { Fields<256, 4, 64> low; Fields<256, 2, 32> high; std::array<std::int8_t, 16> scales; F16 d; };
struct Iq4Xs { F16 d; Fields<8, 2, 1> scales_high; Fields<8, 4, 1> scales_low; Fields<256, 4, 16> low; };

struct Tq1 { Octets<32> first; Octets<16> second; Octets<4> third; F16 d; };
struct Tq2 { Fields<256, 2, 32> low; F16 d; };
struct Mxfp4 { std::uint8_t exponent; Fields<32, 4, 16> low; };
struct Nvfp4 { Octets<4> scales; Fields<64, 4, 8> low; };

// Each of these gives runs of 4 or 8 weights by their index in a codebook.
struct Iq2XxsGroup { Octets<4> indices; std::array<std::uint16_t, 2> signs_and_scale; };
struct Iq2Xxs { F16 d; std::array<Iq2XxsGroup, 8> groups; };
struct Iq2Xs { F16 d; std::array<std::uint16_t, 32> indices_and_signs; Fields<16, 4, 1> scales; };
struct Iq2S { F16 d; Octets<32> indices; Octets<32> signs; Fields<32, 2, 1> high; Fields<16, 4, 1> scales; };
struct Iq3Xxs { F16 d; Octets<64> indices; std::array<std::array<std::uint16_t, 2>, 8> signs_and_scales; };
struct Iq3S { F16 d; Octets<64> indices; Fields<64, 1, 1> high; Octets<32> signs; Fields<8, 4, 1> scales; };
struct Iq1S { F16 d; Octets<32> indices; std::array<std::uint16_t, 8> high_scale_and_shift; };
struct Iq1M { Octets<32> indices; Fields<32, 4, 1> high_and_shift; std::array<std::uint16_t, 4> scales_and_d; };
// clang-format on

/// What the codes of IQ4_NL and IQ4_XS stand for.
constexpr std::array<float, 16> kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                              1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace anyweights::kernels::blocks
