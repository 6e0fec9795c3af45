#include "kernels/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/blocks.h"
#include "kernels/floats.h"
#include "kernels/search.h"

namespace anyweights::kernels {
namespace {

using namespace blocks;

constexpr float kLargestHalf = 65504;
constexpr std::size_t kTileWeights = kLanes * kLargestGroup;

// What the blocks of one tile store.
struct Choice {
  std::array<F16, kLanes> d;         // For each block.
  std::array<F16, kLanes> d_offset;  // For each block.
  Octets<kLanes> scales;             // For each group, counted from the lowest multiple.
  Octets<kLanes> minimums;           // For each group.
  alignas(64) Octets<kTileWeights> codes;
};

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

struct Recipe {
  DType dtype;
  decltype(&pack<Q40>) pack_blocks;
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
};

constexpr auto kStretches2 = std::to_array<float>({-0.4F, -0.1F, 0.2F, 0.5F, 0.8F, 1.1F});
constexpr auto kStretches = std::to_array<float>({-0.8F, -0.4F, 0, 0.3F, 0.6F, 0.9F});
constexpr auto kTargets3 = std::to_array<float>({-4.8F, -4.4F, -4.1F, -3.8F, -3.5F, -3.1F, 3});
constexpr auto kTargets4 =
    std::to_array<float>({-9, -8.6F, -8.3F, -8, -7.7F, -7.4F, -7.1F, -6.7F, 7, 7.4F});
constexpr auto kTargets5 =
    std::to_array<float>({-17, -16.6F, -16.3F, -16, -15.7F, -15.4F, -15.1F, -14.7F, 15, 15.4F});
constexpr auto kTargetsIq4 =
    std::to_array<float>({-142, -136, -131, -127, -123, -118, -112, 106, 113, 120});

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

const Recipe* recipe_for(DType dtype) {
  const auto* found = std::ranges::find(kRecipes, dtype, &Recipe::dtype);
  return found == kRecipes.end() ? nullptr : found;
}

// Rounds in place. Far below the normal range of F16 it rounds away from zero, since too small a
// scale would clip the weights.
void round_to_halves(float* __restrict values, F16* __restrict halves, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const float value = limited(values[i], -kLargestHalf, kLargestHalf);
    const F16 nearest = Half::encode(value).bits;
    const bool short_of_it = std::fabs(Half::decode(nearest)) < 0.98F * std::fabs(value);
    halves[i] = static_cast<F16>(nearest + (short_of_it ? 1 : 0));
    values[i] = Half::decode(halves[i]);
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

// The scales or the minimums of groups, as multiples of one F16 for each block.
struct Multiples {
  alignas(64) Lanes step{};   // For each group, that of its block.
  alignas(64) Lanes floor{};  // The multiple just nearer to zero than what was wanted.
  alignas(64) Lanes away{};   // 1 or -1: the way from zero.
  alignas(64) Lanes best{};

  template <std::size_t groups>
  void aim_at(const Lanes& wanted, float farthest, F16* halves) {
    std::array<float, kLanes / groups> steps;
    for (std::size_t block = 0; block < steps.size(); ++block) {
      steps[block] = farthest_of<groups>(&wanted[block * groups]) / farthest;
    }
    round_to_halves(steps.data(), halves, steps.size());
    for (std::size_t block = 0; block < steps.size(); ++block) {
      std::fill_n(&step[block * groups], groups, steps[block]);
    }
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const float multiple = limited(wanted[lane] * inverse_of(step[lane]), -256, 256);
      floor[lane] = static_cast<float>(static_cast<int>(multiple));
      away[lane] = either(multiple < 0, -1, 1);
    }
  }

  float at(std::size_t lane, int distance, Levels range) const {
    return limited(floor[lane] + (away[lane] * static_cast<float>(distance)), range.lowest,
                   range.highest);
  }
};

// Tries the multiples around a fitted grid, and returns the best grid that a block can store.
template <std::size_t groups, bool has_offset>
Grid settle(const Tile* tile, const Grid* fitted, const Recipe* recipe, Choice* __restrict choice) {
  const Levels range = recipe->multiples;
  // With no fit, the largest group needs room to try larger scales as well.
  const float room = recipe->trials.empty() ? 0.7F * static_cast<float>(recipe->above) : 0;
  Multiples scales;
  Multiples minimums;
  scales.aim_at<groups>(fitted->scale, has_offset ? range.highest : range.lowest + room,
                        choice->d.data());
  if constexpr (has_offset) {
    Lanes depths;
    for (std::size_t lane = 0; lane < kLanes; ++lane) depths[lane] = 0 - fitted->offset[lane];
    minimums.aim_at<groups>(depths, range.highest, choice->d_offset.data());
  }

  alignas(64) Lanes least;
  least.fill(HUGE_VALF);
  Grid grid{};
  for (int i = -recipe->below; i <= recipe->above; ++i) {
    for (int j = 0; j <= (has_offset ? 1 : 0); ++j) {
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        grid.scale[lane] = scales.at(lane, i, range) * scales.step[lane];
        if (has_offset) grid.offset[lane] = -minimums.at(lane, j, range) * minimums.step[lane];
      }
      const Lanes errors = tile->error_of(grid);
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        const bool better = errors[lane] < least[lane];
        least[lane] = either(better, errors[lane], least[lane]);
        scales.best[lane] = either(better, scales.at(lane, i, range), scales.best[lane]);
        if (has_offset)
          minimums.best[lane] = either(better, minimums.at(lane, j, range), minimums.best[lane]);
      }
    }
  }
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    grid.scale[lane] = scales.best[lane] * scales.step[lane];
    grid.offset[lane] = -minimums.best[lane] * minimums.step[lane];
    choice->scales[lane] = static_cast<std::uint8_t>(scales.best[lane] - range.lowest);
    choice->minimums[lane] = static_cast<std::uint8_t>(minimums.best[lane]);
  }
  return grid;
}

template <std::size_t groups>
Grid settled(const Tile& tile, const Grid& fitted, const Recipe& recipe, Choice& choice, Isa isa) {
  return recipe.has_offset()
             ? dispatch<settle<groups, true>>(isa, &tile, &fitted, &recipe, &choice)
             : dispatch<settle<groups, false>>(isa, &tile, &fitted, &recipe, &choice);
}

void choose(Tile& tile, const Recipe& recipe, const float* importance, Choice& choice, Isa isa) {
  const bool grouped = info(recipe.dtype).block_elements > recipe.group_size;
  const bool fits = !recipe.trials.empty() && (recipe.searches || importance != nullptr);
  if (fits || grouped) {
    tile.prepare(recipe.has_offset() ? Emphasis::magnitude : Emphasis::square, importance);
  }
  Grid grid;
  if (recipe.has_offset()) {
    grid = fits ? tile.fit_range(recipe.trials, !grouped) : tile.spanning_range(!grouped);
  } else {
    grid = fits ? tile.fit_from_zero(recipe.trials) : tile.spanning_from_zero(recipe.levels.lowest);
  }
  if (grouped) {
    grid = recipe.group_size == 16 ? settled<16>(tile, grid, recipe, choice, isa)
                                   : settled<8>(tile, grid, recipe, choice, isa);
  } else {
    dispatch<round_to_halves>(isa, grid.scale.data(), choice.d.data(), kLanes);
    if (recipe.has_offset()) {
      dispatch<round_to_halves>(isa, grid.offset.data(), choice.d_offset.data(), kLanes);
    }
  }
  tile.round_to(grid, choice.codes.data());
}

const float* padded(const float* values, std::size_t count, std::array<float, kTileWeights>& room) {
  std::fill(std::copy_n(values, count, room.begin()), room.end(), 0.0F);
  return room.data();
}

}  // namespace

float largest_magnitude(std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(std::fabs(value)));
  }
  return std::bit_cast<float>(largest);
}

float quantizable_range(DType dtype) {
  const Recipe* recipe = recipe_for(dtype);
  if (recipe == nullptr) return 0;
  // With offsets, they are what runs out first.
  const float reach = recipe->has_offset() ? 1 : recipe->levels.highest;
  return kLargestHalf * recipe->multiples.highest * reach;
}

float quantize(DType dtype, std::span<const float> weights, const float* importance, std::byte* out,
               Isa isa) {
  const Recipe& recipe = *recipe_for(dtype);
  const DTypeInfo& type = info(dtype);
  const float range = quantizable_range(dtype);
  const std::size_t tile_weights = kLanes * recipe.group_size;
  std::array<std::array<float, kTileWeights>, 2> room;
  Choice choice{};
  float largest = 0;
  for (std::size_t done = 0; done < weights.size(); done += tile_weights) {
    const std::size_t count = std::min(tile_weights, weights.size() - done);
    const auto whole = [&](const float* values, std::size_t place) {
      if (values == nullptr) return values;
      return count == tile_weights ? values + done : padded(values + done, count, room[place]);
    };
    Tile tile(whole(weights.data(), 0), recipe.group_size, recipe.levels, isa);
    const float met = tile.largest();
    if (!(met <= range)) return met;
    largest = std::max(largest, met);
    choose(tile, recipe, whole(importance, 1), choice, isa);
    recipe.pack_blocks(choice, count / type.block_elements, type.block_elements,
                       type.block_elements / recipe.group_size,
                       out + (done / type.block_elements * type.block_bytes));
  }
  return largest;
}

}  // namespace anyweights::kernels
