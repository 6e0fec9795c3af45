#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/blocks.h"
#include "kernels/codebooks.h"
#include "kernels/floats.h"
#include "kernels/quantize.h"

namespace anyweights::kernels {
namespace {

using namespace blocks;

template <class T>
float real(T integer) {
  return static_cast<float>(integer);
}

float half(F16 bits) { return Half::decode(bits); }

// Fills `out` from `codes`, in groups. `of_group(i)` gives the function from a code to its weight.
template <std::size_t group_size, class Codes, class OfGroup>
void expand(const Codes& codes, float* __restrict out, const OfGroup& of_group) {
  for (std::size_t start = 0; start < codes.size(); start += group_size) {
    const auto weight = of_group(start / group_size);
#pragma GCC unroll 1
    for (std::size_t i = start; i < start + group_size; ++i) out[i] = weight(codes[i]);
  }
}

auto around(int zero, float scale) {
  return [=](int code) { return scale * real(code - zero); };
}

auto above(float offset, float scale) {
  return [=](int code) { return (scale * real(code)) + offset; };
}

auto among(const std::array<float, 16>& levels, float scale) {
  return [&levels, scale](std::size_t code) { return scale * levels[code]; };
}

template <class Block>
auto codes_of(const Block& block) {
  if constexpr (requires { block.high; }) {
    return block.high.unpack(block.low.unpack(), 8 / block.low.kPerByte);
  } else {
    return block.low.unpack();
  }
}

template <class Block, int zero>
void centred(const Block& block, float* out) {
  expand<32>(codes_of(block), out, [&](std::size_t) { return around(zero, half(block.d)); });
}

template <class Block>
void with_offset(const Block& block, float* out) {
  expand<32>(codes_of(block), out,
             [&](std::size_t) { return above(half(block.offset), half(block.d)); });
}

void q8_0(const Q80& block, float* out) {
  expand<32>(block.levels, out, [&](std::size_t) { return around(0, half(block.d)); });
}

void q2_k(const Q2K& block, float* out) {
  const auto both = block.scales_then_minimums.unpack();
  expand<16>(codes_of(block), out, [&](std::size_t i) {
    return above(-(half(block.d_minimum) * real(both[16 + i])), half(block.d) * real(both[i]));
  });
}

void q3_k(const Q3K& block, float* out) {
  const auto scales = block.scales_high.unpack(block.scales_low.unpack(), 4);
  expand<16>(codes_of(block), out,
             [&](std::size_t i) { return around(4, half(block.d) * real(scales[i] - 32)); });
}

template <class Block>
void with_minimums(const Block& block, float* out) {
  expand<32>(codes_of(block), out, [&](std::size_t i) {
    return above(-(half(block.d_minimum) * real(block.groups.minimum(i))),
                 half(block.d) * real(block.groups.scale(i)));
  });
}

void q6_k(const Q6K& block, float* out) {
  expand<16>(codes_of(block), out,
             [&](std::size_t i) { return around(32, half(block.d) * real(block.scales[i])); });
}

void iq4_nl(const Iq4Nl& block, float* out) {
  expand<32>(codes_of(block), out, [&](std::size_t) { return among(kIq4Levels, half(block.d)); });
}

void iq4_xs(const Iq4Xs& block, float* out) {
  const auto scales = block.scales_high.unpack(block.scales_low.unpack(), 4);
  expand<32>(codes_of(block), out, [&](std::size_t i) {
    return among(kIq4Levels, half(block.d) * real(scales[i] - 32));
  });
}

// A byte is a fraction in base 3, whose digits come to the top as it is multiplied.
void tq1_0(const Tq1& block, float* out) {
  const auto digits = [&](std::span<const std::uint8_t> bytes, int count) {
    for (unsigned power = 1; count-- > 0; power *= 3) {
      for (const unsigned byte : bytes) {
        *out++ = half(block.d) * real(static_cast<int>((byte * power & 0xFF) * 3 >> 8) - 1);
      }
    }
  };
  digits(block.first, 5);
  digits(block.second, 5);
  digits(block.third, 4);
}

// Twice the values of E2M1, so their scales are halved.
constexpr std::array<float, 16> kFp4Levels = {0, 1,  2,  3,  4,  6,  8,  12,
                                              0, -1, -2, -3, -4, -6, -8, -12};

void mxfp4(const Mxfp4& block, float* out) {
  const float scale = std::ldexp(1.0F, block.exponent - 128);
  expand<32>(codes_of(block), out, [&](std::size_t) { return among(kFp4Levels, scale); });
}

void nvfp4(const Nvfp4& block, float* out) {
  expand<16>(codes_of(block), out, [&](std::size_t i) {
    const unsigned bits = block.scales[i];
    const float magnitude = (bits & 0x7F) == 0x7F ? 480 : E4M3::decode(bits & 0x7F);
    return among(kFp4Levels, bits == 0x7F ? 0 : magnitude / 2);
  });
}

// The eighth sign is not stored: it makes the number of negative weights even.
unsigned with_parity(unsigned signs) {
  signs &= 0x7F;
  return signs | (std::popcount(signs) & 1U) << 7;
}

void signed_run(const Codebook& book, std::size_t index, unsigned signs, float scale, float* out) {
  for (std::size_t i = 0; i < book.run; ++i) {
    out[i] = scale * book.at(index, i) * ((signs >> i & 1) != 0 ? -1.0F : 1.0F);
  }
}

float odd_scale(F16 d, unsigned scale, float unit) { return half(d) * (0.5F + real(scale)) * unit; }

void iq2_xxs(const Iq2Xxs& block, float* out) {
  for (std::size_t run = 0; run < 32; ++run) {
    const auto& group = block.groups[run / 4];
    const auto word = std::bit_cast<std::uint32_t>(group.signs_and_scale);
    signed_run(kIq2Xxs, group.indices[run % 4], with_parity(word >> (run % 4 * 7)),
               odd_scale(block.d, word >> 28, 0.25F), out + (8 * run));
  }
}

void iq2_xs(const Iq2Xs& block, float* out) {
  const auto scales = block.scales.unpack();
  for (std::size_t run = 0; run < 32; ++run) {
    const unsigned word = block.indices_and_signs[run];
    signed_run(kIq2Xs, word & 511, with_parity(word >> 9),
               odd_scale(block.d, scales[run / 2], 0.25F), out + (8 * run));
  }
}

void iq2_s(const Iq2S& block, float* out) {
  const auto scales = block.scales.unpack();
  const auto high = block.high.unpack();
  for (std::size_t run = 0; run < 32; ++run) {
    signed_run(kIq2S, block.indices[run] | high[run] << 8, block.signs[run],
               odd_scale(block.d, scales[run / 2], 0.25F), out + (8 * run));
  }
}

void iq3_xxs(const Iq3Xxs& block, float* out) {
  for (std::size_t run = 0; run < 64; ++run) {
    const auto word = std::bit_cast<std::uint32_t>(block.signs_and_scales[run / 8]);
    signed_run(kIq3Xxs, block.indices[run], with_parity(word >> (run / 2 % 4 * 7)) >> (run % 2 * 4),
               odd_scale(block.d, word >> 28, 0.5F), out + (4 * run));
  }
}

void iq3_s(const Iq3S& block, float* out) {
  const auto scales = block.scales.unpack();
  const auto high = block.high.unpack();
  for (std::size_t run = 0; run < 64; ++run) {
    signed_run(kIq3S, block.indices[run] | high[run] << 8, block.signs[run / 2] >> (run % 2 * 4),
               odd_scale(block.d, scales[run / 8], 2), out + (4 * run));
  }
}

void shifted_run(std::size_t index, bool down, float scale, float* out) {
  for (std::size_t i = 0; i < kIq1.run; ++i) {
    out[i] = scale * (kIq1.at(index, i) + (down ? -0.125F : 0.125F));
  }
}

void iq1_s(const Iq1S& block, float* out) {
  for (std::size_t run = 0; run < 32; ++run) {
    const unsigned word = block.high_scale_and_shift[run / 4];
    shifted_run(block.indices[run] | (word >> (run % 4 * 3) & 7) << 8, word >> 15 != 0,
                odd_scale(block.d, word >> 12 & 7, 2), out + (8 * run));
  }
}

void iq1_m(const Iq1M& block, float* out) {
  unsigned d = 0;  // It lies in the top 4 bits of each word.
  for (std::size_t i = 0; i < 4; ++i) d |= block.scales_and_d[i] >> 12 << (4 * i);
  const auto high = block.high_and_shift.unpack();
  for (std::size_t run = 0; run < 32; ++run) {
    const unsigned scale = block.scales_and_d[run / 8] >> (run / 2 % 4 * 3) & 7;
    shifted_run(block.indices[run] | (high[run] & 7) << 8, high[run] >> 3 != 0,
                odd_scale(static_cast<F16>(d), scale, 2), out + (8 * run));
  }
}

template <class Block>
Block load_for(void (* /*decode*/)(const Block&, float*), const std::byte* in) {
  return load<Block>(in, 0);
}

template <auto decode>
void from_bytes(const std::byte* in, float* out) {
  decode(load_for(decode, in), out);
}

struct Decoder {
  DType dtype;
  void (*decode)(const std::byte*, float*);
};

constexpr auto kDecoders = std::to_array<Decoder>({
    {DType::Q4_0, from_bytes<centred<Q40, 8>>},
    {DType::Q4_1, from_bytes<with_offset<Q41>>},
    {DType::Q5_0, from_bytes<centred<Q50, 16>>},
    {DType::Q5_1, from_bytes<with_offset<Q51>>},
    {DType::Q8_0, from_bytes<q8_0>},
    {DType::Q2_K, from_bytes<q2_k>},
    {DType::Q3_K, from_bytes<q3_k>},
    {DType::Q4_K, from_bytes<with_minimums<Q4K>>},
    {DType::Q5_K, from_bytes<with_minimums<Q5K>>},
    {DType::Q6_K, from_bytes<q6_k>},
    {DType::IQ1_S, from_bytes<iq1_s>},
    {DType::IQ1_M, from_bytes<iq1_m>},
    {DType::IQ2_XXS, from_bytes<iq2_xxs>},
    {DType::IQ2_XS, from_bytes<iq2_xs>},
    {DType::IQ2_S, from_bytes<iq2_s>},
    {DType::IQ3_XXS, from_bytes<iq3_xxs>},
    {DType::IQ3_S, from_bytes<iq3_s>},
    {DType::IQ4_NL, from_bytes<iq4_nl>},
    {DType::IQ4_XS, from_bytes<iq4_xs>},
    {DType::TQ1_0, from_bytes<tq1_0>},
    {DType::TQ2_0, from_bytes<centred<Tq2, 1>>},
    {DType::MXFP4, from_bytes<mxfp4>},
    {DType::NVFP4, from_bytes<nvfp4>},
});

}  // namespace

bool is_dequantizable(DType dtype) {
  return std::ranges::count(kDecoders, dtype, &Decoder::dtype) > 0;
}

void dequantize(DType dtype, const std::byte* in, std::span<float> out) {
  const auto decode = std::ranges::find(kDecoders, dtype, &Decoder::dtype)->decode;
  const DTypeInfo& type = info(dtype);
  for (std::size_t done = 0; done < out.size(); done += type.block_elements) {
    decode(in, &out[done]);
    in += type.block_bytes;
  }
}

}  // namespace anyweights::kernels
