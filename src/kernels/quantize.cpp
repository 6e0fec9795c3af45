#include "kernels/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>

#include "kernels/codebook_types.h"
#include "kernels/fed_rounding.h"
#include "kernels/one_scale.h"
#include "kernels/recipes.h"
#include "kernels/transpose.h"

namespace anyweights::kernels {
namespace {

using namespace blocks;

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
  const bool grouped = recipe.is_grouped();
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

float quantize_in_tiles(const Recipe& recipe, std::span<const float> weights,
                        const float* importance, std::byte* out, Isa isa) {
  const DTypeInfo& type = info(recipe.dtype);
  const float range = quantizable_range(recipe.dtype);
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

float largest_of(std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(std::fabs(value)));
  }
  return std::bit_cast<float>(largest);
}

}  // namespace

float largest_magnitude(std::span<const float> values) {
  return dispatch<largest_of>(best_isa(), values);
}

float quantizable_range(DType dtype) {
  const Recipe* recipe = recipe_for(dtype);
  if (recipe == nullptr) return std::max(range_of_codebook_type(dtype), range_of_one_scale(dtype));
  // With offsets, they are what runs out first.
  const float reach = recipe->has_offset() ? 1 : recipe->levels.highest;
  return kLargestHalf * recipe->multiples.highest * reach;
}

float quantize(DType dtype, std::span<const float> weights, const float* importance, std::byte* out,
               Isa isa) {
  if (const Recipe* recipe = recipe_for(dtype))
    return quantize_in_tiles(*recipe, weights, importance, out, isa);
  const float largest = largest_magnitude(weights);
  if (!(largest <= quantizable_range(dtype))) return largest;
  if (range_of_one_scale(dtype) > 0) {
    quantize_with_one_scale(dtype, weights, importance, out, isa);
    return largest;
  }
  const std::size_t bytes = info(dtype).block_bytes;
  const auto strip = std::make_unique_for_overwrite<Strip>();
  for (std::size_t done = 0; done < weights.size(); done += kLanes * kSpan) {
    const std::size_t rows = std::min(kLanes, (weights.size() - done) / kSpan);
    transpose(&weights[done], kSpan, rows, strip->targets, isa);
    if (importance != nullptr) transpose(importance + done, kSpan, rows, strip->importance, isa);
    round_to_codebook(dtype, *strip, importance != nullptr, nullptr,
                      {out + (done / kSpan * bytes), bytes, rows}, isa);
  }
  return largest;
}

bool takes_feedback(DType dtype) {
  return range_of_codebook_type(dtype) > 0 || recipe_for(dtype) != nullptr;
}

float quantize_rows(DType dtype, std::span<const float> weights, std::span<const Feedback> spans,
                    std::byte* out, Isa isa) {
  const float largest = largest_magnitude(weights);
  if (!(largest <= quantizable_range(dtype))) return largest;
  const DTypeInfo& type = info(dtype);
  const auto bytes = [&](std::size_t count) {
    return count / type.block_elements * type.block_bytes;
  };
  const std::size_t columns = ((spans.size() - 1) * kSpan) + spans.back().order.size();
  const auto strip = std::make_unique_for_overwrite<Strip>();
  for (std::size_t done = 0; done < weights.size(); done += kLanes * columns) {
    const std::size_t rows = std::min(kLanes, (weights.size() - done) / columns);
    for (std::size_t i = 0; i < spans.size(); ++i) {
      const std::size_t start = done + (i * kSpan);
      const StripOutput place{out + bytes(start), bytes(columns), rows};
      transpose(&weights[start], columns, rows, {strip->targets.data(), spans[i].order.size()},
                isa);
      if (const Recipe* recipe = recipe_for(dtype)) {
        round_with_feedback(*recipe, *strip, spans[i], place, isa);
      } else {
        round_to_codebook(dtype, *strip, false, &spans[i], place, isa);
      }
    }
  }
  return largest;
}

}  // namespace anyweights::kernels
