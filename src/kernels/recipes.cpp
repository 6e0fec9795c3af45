#include "kernels/recipes.h"

namespace anyweights::kernels {
namespace {

using namespace blocks;

// The part of a `Choice` that belongs to one block.
struct Chosen {
  F16 d;
  F16 d_offset;
  const std::uint8_t* scales;
  const std::uint8_t* minimums;
  const std::uint8_t* codes;
};

template <std::size_t size>
void pack_signed(std::array<std::int8_t, size>& out, const std::uint8_t* __restrict codes,
                 int zero) {
  for (std::size_t i = 0; i < size; ++i) out[i] = static_cast<std::int8_t>(codes[i] - zero);
}

// Fields that have the same name in several blocks have the same meaning.
template <class Block>
void pack_block(Block& block, const Chosen& chosen) {
  block.d = chosen.d;
  if constexpr (requires { block.offset; }) block.offset = chosen.d_offset;
  if constexpr (requires { block.d_minimum; }) block.d_minimum = chosen.d_offset;
  if constexpr (requires { block.levels; }) pack_signed(block.levels, chosen.codes, 127);
  if constexpr (requires { block.low; }) block.low.pack(chosen.codes);
  if constexpr (requires { block.high; }) block.high.pack(chosen.codes, 8 / block.low.kPerByte);
  if constexpr (requires { block.scales; }) pack_signed(block.scales, chosen.scales, 128);
  if constexpr (requires { block.groups; }) block.groups.pack(chosen.scales, chosen.minimums);
  if constexpr (requires { block.scales_low; }) {
    block.scales_low.pack(chosen.scales);
    block.scales_high.pack(chosen.scales, 4);
  }
  if constexpr (requires { block.scales_then_minimums; }) {
    Octets<32> both;
    std::copy_n(chosen.minimums, 16, std::copy_n(chosen.scales, 16, both.begin()));
    block.scales_then_minimums.pack(both.data());
  }
}

template <class Block>
void pack(const Choice& choice, std::size_t count, std::size_t weights, std::size_t groups,
          std::byte* out) {
  std::array<Block, kLanes> blocks;
  for (std::size_t i = 0; i < count; ++i) {
    pack_block(blocks[i], {choice.d[i], choice.d_offset[i], &choice.scales[i * groups],
                           &choice.minimums[i * groups], &choice.codes[i * weights]});
  }
  std::memcpy(out, blocks.data(), count * sizeof(Block));
}

constexpr auto kStretches2 = std::to_array<float>({-0.4F, -0.1F, 0.2F, 0.5F, 0.8F, 1.1F});
constexpr auto kStretches = std::to_array<float>({-0.8F, -0.4F, 0, 0.3F, 0.6F, 0.9F});
constexpr auto kTargets3 = std::to_array<float>({-4.8F, -4.4F, -4.1F, -3.8F, -3.5F, -3.1F, 3});
constexpr auto kTargets4 =
    std::to_array<float>({-9, -8.6F, -8.3F, -8, -7.7F, -7.4F, -7.1F, -6.7F, 7, 7.4F});
constexpr auto kTargets5 =
    std::to_array<float>({-17, -16.6F, -16.3F, -16, -15.7F, -15.4F, -15.1F, -14.7F, 15, 15.4F});
// With six, the RMSE hardly changes, but `--fit` no longer beats llama-quantize at Q4_K_M's size.
constexpr auto kTargetsIq4 = std::to_array<float>({-140, -133, -127, -121, -114, 107, 114, 121});

constexpr Levels kIq4 = {-127, 113, true};

constexpr auto kRecipes = std::to_array<Recipe>({
    {DType::Q4_0, pack<Q40>, 32, {-8, 7}, kTargets4},
    {DType::Q4_1, pack<Q41>, 32, {0, 15}, kStretches},
    {DType::Q5_0, pack<Q50>, 32, {-16, 15}, kTargets5},
    {DType::Q5_1, pack<Q51>, 32, {0, 31}, kStretches},
    {DType::Q8_0, pack<Q80>, 32, {-127, 127}, {}},
    {DType::IQ4_NL, pack<Iq4Nl>, 32, kIq4, kTargetsIq4, true},
    {DType::IQ4_XS, pack<Iq4Xs>, 32, kIq4, kTargetsIq4, true, {-32, 31}},
    {DType::Q2_K, pack<Q2K>, 16, {0, 3}, kStretches2, true, {0, 15}},
    {DType::Q3_K, pack<Q3K>, 16, {-4, 3}, kTargets3, true, {-32, 31}},
    {DType::Q4_K, pack<Q4K>, 32, {0, 15}, kStretches, true, {0, 63}},
    {DType::Q5_K, pack<Q5K>, 32, {0, 31}, kStretches, true, {0, 63}},
    // Its levels are so fine that rounding a fitted scale would undo the fit.
    {DType::Q6_K, pack<Q6K>, 16, {-32, 31}, {}, true, {-128, 127}, 2, 7},
});

}  // namespace

const Recipe* recipe_for(DType dtype) {
  const auto* found = std::ranges::find(kRecipes, dtype, &Recipe::dtype);
  return found == kRecipes.end() ? nullptr : found;
}

}  // namespace anyweights::kernels
