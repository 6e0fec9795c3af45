#include "kernels/one_scale.h"

#include "kernels/levels.h"
#include "kernels/recipes.h"

namespace anyweights::kernels {
namespace {

using namespace blocks;

// The sum of `term(i)`, in an order that does not depend on the width of a vector.
template <std::size_t size, class Term>
float sum_of(const Term& term) {
  constexpr std::size_t kParts = 8;
  alignas(64) std::array<float, size> terms;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < size; ++i) terms[i] = term(i);
  std::array<Floats8, 4> sums{};
  for (std::size_t i = 0; i < size / kParts; i += sums.size()) {
    for (std::size_t k = 0; k < sums.size(); ++k)
      sums[k] += load<Floats8>(reinterpret_cast<const std::byte*>(terms.data()), i + k);
  }
  const Floats8 parts = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  return ((parts[0] + parts[4]) + (parts[2] + parts[6])) +
         ((parts[1] + parts[5]) + (parts[3] + parts[7]));
}

// The scale is the mean magnitude of what is not rounded to zero. So weights that are ternary
// already keep their values, and others get far less error than from the largest magnitude.
F16 round_ternary(const float* __restrict weights, const float* __restrict importance,
                  Octets<256>& __restrict codes) {
  constexpr int kRefits = 2;
  float limit = 0.75F * sum_of<256>([&](std::size_t i) { return std::fabs(weights[i]); }) / 256;
  float scale = 0;
  for (int refit = 0; refit < kRefits; ++refit) {
    const auto kept = [&](std::size_t i) {
      return either(std::fabs(weights[i]) > limit, importance[i], 0);
    };
    scale = sum_of<256>([&](std::size_t i) { return kept(i) * std::fabs(weights[i]); }) *
            inverse_of(sum_of<256>(kept));
    limit = scale / 2;
  }
  F16 d = 0;
  round_to_halves(&scale, &d, 1);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    codes[i] = static_cast<std::uint8_t>(1 + one_if(weights[i] > scale / 2) -
                                         one_if(weights[i] < -scale / 2));
  }
  return d;
}

void make(Tq2& block, const float* weights, const float* importance) {
  Octets<256> codes;
  block.d = round_ternary(weights, importance, codes);
  block.low.pack(codes.data());
}

// A byte is a fraction in base 3, rounded up.
template <std::size_t digits, std::size_t size>
void pack_digits(const std::uint8_t* __restrict codes, Octets<size>& __restrict bytes) {
#pragma GCC unroll 1
  for (std::size_t i = 0; i < size; ++i) {
    unsigned number = 0;
    for (std::size_t k = 0; k < 5; ++k)
      number = (3 * number) + (k < digits ? codes[(k * size) + i] : 0);
    bytes[i] = static_cast<std::uint8_t>(((number * 256) + 242) / 243);
  }
}

void make(Tq1& block, const float* weights, const float* importance) {
  Octets<256> codes;
  block.d = round_ternary(weights, importance, codes);
  pack_digits<5>(codes.data(), block.first);
  pack_digits<5>(&codes[160], block.second);
  pack_digits<4>(&codes[240], block.third);
}

// The power of two that takes the largest weight to between 4 and 8, as in ggml, or the next.
void make(Mxfp4& block, const float* __restrict weights, const float* __restrict importance) {
  const auto largest = std::bit_cast<std::uint32_t>(std::fabs(farthest_of<32>(weights)));
  const int lower =
      std::max(static_cast<int>(largest >> f32::kMantissaBits) - f32::kBias - 2, -126);
  const auto inverse = std::bit_cast<float>(f32::power_of_two(-lower));
  const auto error_at = [&](float factor) {
    return sum_of<32>([&](std::size_t i) {
      const float value = std::fabs(weights[i]) * factor;
      const float error = value - nearest<Codes::fp4>(value, {});
      return error * error * importance[i];
    });
  };
  const bool rises = 4 * error_at(inverse / 2) < error_at(inverse);
  const float factor = rises ? inverse / 2 : inverse;
  alignas(64) std::array<std::int32_t, 32> wide;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < wide.size(); ++i)
    wide[i] = nearest_code<Codes::fp4>(weights[i] * factor, {});
  Octets<32> codes;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < wide.size(); ++i) codes[i] = static_cast<std::uint8_t>(wide[i]);
  block.exponent = static_cast<std::uint8_t>(lower + f32::kBias + (rises ? 1 : 0));
  block.low.pack(codes.data());
}

template <class Block, std::size_t size>
void make_all(std::span<const float> weights, const float* importance, std::byte* out) {
  std::array<float, size> ones;
  ones.fill(1);
  for (std::size_t i = 0; i < weights.size() / size; ++i) {
    Block block;
    make(block, &weights[i * size], importance != nullptr ? importance + (i * size) : ones.data());
    store(out, i, block);
  }
}

}  // namespace

float range_of_one_scale(DType dtype) {
  if (dtype == DType::MXFP4) return 0x1.8p127F;
  return dtype == DType::TQ1_0 || dtype == DType::TQ2_0 ? kLargestHalf : 0;
}

void quantize_with_one_scale(DType dtype, std::span<const float> weights, const float* importance,
                             std::byte* out, Isa isa) {
  if (dtype == DType::MXFP4) return dispatch<make_all<Mxfp4, 32>>(isa, weights, importance, out);
  if (dtype == DType::TQ1_0) return dispatch<make_all<Tq1, 256>>(isa, weights, importance, out);
  dispatch<make_all<Tq2, 256>>(isa, weights, importance, out);
}

}  // namespace anyweights::kernels
