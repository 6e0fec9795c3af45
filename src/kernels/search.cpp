#include "kernels/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/blocks.h"
#include "kernels/floats.h"
#include "kernels/iq4_levels.h"
#include "kernels/transpose.h"

// The loops over a group are unrolled, so that the loop over lanes is the one that is vectorized.
#define FOR_EACH_WEIGHT(i) _Pragma("GCC unroll 32") for (std::size_t i = 0; (i) < size; ++(i))

namespace anyweights::kernels {
namespace {

using Data = Tile::Data;

// The best grid so far, and by how much it lessens the error of rounding all to zero.
struct Best {
  Grid grid;
  Lanes gain;
};

// Floats as integers of the same order, and back. Only those may be reduced in any order.
template <class Integers>
Integers ordered(Integers bits) {
  return bits ^ (bits >> 31 & 0x7FFFFFFF);
}

// `pick` of the eight numbers of each lane. No shuffle crosses 128 bits, since those are slow.
template <class Pick>
void narrow(const std::int32_t* __restrict wide, Lanes& __restrict out, const Pick& pick) {
  using Four = std::int32_t __attribute__((vector_size(16)));
  const auto join = [&](Four a, Four b) {
    return pick(__builtin_shufflevector(a, b, 0, 2, 4, 6),
                __builtin_shufflevector(a, b, 1, 3, 5, 7));
  };
  const auto of_lane = [&](std::size_t lane) {
    const auto* bytes = reinterpret_cast<const std::byte*>(wide);
    return pick(load<Four>(bytes, 2 * lane), load<Four>(bytes, (2 * lane) + 1));
  };
  for (std::size_t lane = 0; lane < kLanes; lane += 4) {
    const Four four =
        join(join(of_lane(lane), of_lane(lane + 1)), join(of_lane(lane + 2), of_lane(lane + 3)));
    store(reinterpret_cast<std::byte*>(out.data()), lane / 4, ordered(four));
  }
}

template <std::size_t size>
void find_extremes(const float* __restrict weights, Data* __restrict data) {
  constexpr std::size_t kKept = 8;
  alignas(64) std::array<std::int32_t, kLanes * kKept> lows;
  alignas(64) std::array<std::int32_t, kLanes * kKept> highs;
  for (std::size_t lane = 0; lane < kLanes; ++lane, weights += size) {
#pragma GCC unroll 1
    for (std::size_t i = 0; i < kKept; ++i) {
      std::int32_t low = ordered(std::bit_cast<std::int32_t>(weights[i]));
      std::int32_t high = low;
#pragma GCC unroll 4
      for (std::size_t k = kKept; k < size; k += kKept) {
        const std::int32_t key = ordered(std::bit_cast<std::int32_t>(weights[k + i]));
        low = std::min(low, key);
        high = std::max(high, key);
      }
      lows[(lane * kKept) + i] = low;
      highs[(lane * kKept) + i] = high;
    }
  }
  narrow(lows.data(), data->low, [](auto a, auto b) { return a < b ? a : b; });
  narrow(highs.data(), data->high, [](auto a, auto b) { return a > b ? a : b; });
}

void take_lanes(std::span<const Lanes> weights, const float* importance, Data* __restrict data) {
  data->low = data->high = weights[0];
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const float value = data->values[i][lane] = weights[i][lane];
      data->emphasis[i][lane] = importance[i];
      data->low[lane] = value < data->low[lane] ? value : data->low[lane];
      data->high[lane] = value > data->high[lane] ? value : data->high[lane];
    }
  }
}

// Plain least squares has less error, and makes worse models. The formulas are ggml's, but that the
// square has the mean added, so that the plain error too stays below ggml's.
template <std::size_t size>
void weigh(Data* __restrict data, Emphasis emphasis, bool has_importance) {
  Lanes mean_square;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    const float unit = data->unit[lane] = inverse_of(std::max(-data->low[lane], data->high[lane]));
    float sum = 0;
    FOR_EACH_WEIGHT(i) {
      const float value = data->values[i][lane] *= unit;
      sum += value * value;
    }
    mean_square[lane] = sum / size;
  }
  const auto set = [&](const auto& formula) {
    for (std::size_t i = 0; i < size; ++i) {
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        float& slot = data->emphasis[i][lane];
        slot = formula(data->values[i][lane], mean_square[lane], slot);
      }
    }
  };
  if (has_importance) {
    set([](float x, float mean, float& given) { return given * std::sqrt((2 * mean) + (x * x)); });
  } else if (emphasis == Emphasis::square) {
    set([](float x, float mean, float&) { return (x * x) + mean; });
  } else {
    for (float& mean : mean_square) mean = std::sqrt(mean);
    set([](float x, float root, float&) { return std::fabs(x) + root; });
  }
}

template <std::size_t size, bool uneven>
void try_from_zero(const Data* __restrict data, float target, Best* __restrict best, Isa isa) {
  const Levels levels = data->levels;
  alignas(64) Lanes stretches;
  for (std::size_t lane = 0; lane < kLanes; ++lane)
    stretches[lane] = either(data->high[lane] > -data->low[lane], target, -target);
  alignas(64) Data::Rows rounded;
  if constexpr (uneven) round_to_iq4(data->values, stretches, rounded, isa);
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    float sum_xq = 0;
    float sum_qq = 0;
    FOR_EACH_WEIGHT(i) {
      const float x = data->values[i][lane];
      const float q = uneven ? rounded[i][lane] : nearest_level<false>(x * stretches[lane], levels);
      const float weighted = data->emphasis[i][lane] * q;
      sum_xq += weighted * x;
      sum_qq += weighted * q;
    }
    const float scale = sum_xq * inverse_of(sum_qq);
    const bool better = scale * sum_xq > best->gain[lane];
    best->grid.scale[lane] = either(better, scale, best->grid.scale[lane]);
    best->gain[lane] = either(better, scale * sum_xq, best->gain[lane]);
  }
}

struct Sums {
  Lanes w;
  Lanes x;
};

template <std::size_t size>
void add_up(const Data* __restrict data, Sums* __restrict sums) {
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    float sum_w = 0;
    float sum_x = 0;
    FOR_EACH_WEIGHT(i) {
      sum_w += data->emphasis[i][lane];
      sum_x += data->emphasis[i][lane] * data->values[i][lane];
    }
    sums->w[lane] = sum_w;
    sums->x[lane] = sum_x;
  }
}

// Rounds to `trial`, and fits a line through the result. The offset may not exceed `ceiling`.
template <std::size_t size>
void try_range(const Data* __restrict data, const Sums* __restrict sums,
               const Grid* __restrict trial, float ceiling, Best* __restrict best) {
  const Levels levels = data->levels;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    const float inverse = inverse_of(trial->scale[lane]);
    const float base = trial->offset[lane];
    float sum_q = 0;
    float sum_xq = 0;
    float sum_qq = 0;
    FOR_EACH_WEIGHT(i) {
      const float x = data->values[i][lane];
      const float q = nearest_level<false>((x - base) * inverse, levels);
      const float weighted = data->emphasis[i][lane] * q;
      sum_q += weighted;
      sum_xq += weighted * x;
      sum_qq += weighted * q;
    }
    const float sum_w = sums->w[lane];
    const float sum_x = sums->x[lane];
    // If nearly all the emphasis is on one level, the line is rounding noise.
    const float spread = (sum_w * sum_qq) - (sum_q * sum_q);
    float offset = ((sum_qq * sum_x) - (sum_q * sum_xq)) / spread;
    offset = either(spread > 1e-4F * sum_w * sum_qq, offset, base);
    offset = offset < ceiling ? offset : ceiling;
    const float slope = sum_xq - (offset * sum_q);
    const float scale = slope * inverse_of(sum_qq);
    const float gain = (scale * slope) + (offset * ((2 * sum_x) - (offset * sum_w)));
    const bool better = either(scale > 0, gain, 0) > best->gain[lane];
    best->grid.scale[lane] = either(better, scale, best->grid.scale[lane]);
    best->grid.offset[lane] = either(better, offset, best->grid.offset[lane]);
    best->gain[lane] = either(better, gain, best->gain[lane]);
  }
}

template <std::size_t size, bool uneven, bool has_offset>
void measure(const Data* __restrict data, const Grid* __restrict grid, Lanes* __restrict errors,
             Isa isa) {
  const Levels levels = data->levels;
  // Errors are summed in steps of the grid. So small a step stands for none.
  constexpr float kLeastStep = 0x1p-40F;
  alignas(64) Lanes steps;
  alignas(64) Lanes inverses;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    const float scale = grid->scale[lane] * data->unit[lane];
    steps[lane] =
        either(std::fabs(scale) > kLeastStep, limited(scale, -0x1p20F, 0x1p20F), kLeastStep);
    inverses[lane] = 1 / steps[lane];
  }
  alignas(64) Data::Rows rounded;
  if constexpr (uneven) round_to_iq4(data->values, inverses, rounded, isa);
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    const float offset = grid->offset[lane] * data->unit[lane];
    float sum = 0;
    FOR_EACH_WEIGHT(i) {
      const float x =
          (has_offset ? data->values[i][lane] - offset : data->values[i][lane]) * inverses[lane];
      const float error = x - (uneven ? rounded[i][lane] : nearest_level<false>(x, levels));
      sum += data->emphasis[i][lane] * error * error;
    }
    (*errors)[lane] = sum * (steps[lane] * steps[lane]);
  }
}

template <std::size_t size>
void round_all(const float* __restrict weights, Levels levels, const Grid* __restrict grid,
               std::uint8_t* __restrict codes) {
  Lanes inverses;
  for (std::size_t lane = 0; lane < kLanes; ++lane) inverses[lane] = inverse_of(grid->scale[lane]);
  for (std::size_t lane = 0; lane < kLanes; ++lane, weights += size, codes += size) {
    // The next tile arrives meanwhile. Otherwise the simplest types mostly wait for memory.
    for (std::size_t i = 0; i < size; i += 16) __builtin_prefetch(weights + (kLanes * size) + i);
    const float offset = grid->offset[lane];
#pragma GCC unroll 1
    for (std::size_t i = 0; i < size; ++i) {
      codes[i] = static_cast<std::uint8_t>(
          nearest_index<false>((weights[i] - offset) * inverses[lane], levels));
    }
  }
}

// Runs the kernel for groups of 16 or that for groups of 32.
template <auto for_16, auto for_32, class... Arguments>
void by_size(std::size_t size, Isa isa, Arguments... arguments) {
  size == 16 ? dispatch<for_16>(isa, arguments...) : dispatch<for_32>(isa, arguments...);
}

Grid in_units_of_weights(Grid grid, const Data& data) {
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    const float largest = std::max(-data.low[lane], data.high[lane]);
    grid.scale[lane] *= largest;
    grid.offset[lane] *= largest;
  }
  return grid;
}

}  // namespace

Tile::Tile(const float* weights, std::size_t group_size, Levels levels, Isa isa)
    : weights_(weights), group_size_(group_size), isa_(isa) {
  data_.levels = levels;
  by_size<find_extremes<16>, find_extremes<32>>(group_size_, isa_, weights_, &data_);
}

Tile::Tile(std::span<const Lanes> weights, const float* importance, Levels levels, Isa isa)
    : group_size_(weights.size()), isa_(isa) {
  data_.levels = levels;
  dispatch<take_lanes>(isa_, weights, importance, &data_);
  by_size<weigh<16>, weigh<32>>(group_size_, isa_, &data_, Emphasis::square, true);
}

float Tile::largest() const {
  std::int32_t largest = 0;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    largest = std::max({largest, std::bit_cast<std::int32_t>(std::fabs(data_.low[lane])),
                        std::bit_cast<std::int32_t>(std::fabs(data_.high[lane]))});
  }
  return std::bit_cast<float>(largest);
}

Grid Tile::spanning_from_zero(float target) const {
  Grid grid;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    const float low = data_.low[lane];
    const float high = data_.high[lane];
    grid.scale[lane] = (high > -low ? high : low) / target;
    grid.offset[lane] = 0;
  }
  return grid;
}

Grid Tile::spanning_range(bool may_rise) const {
  const float ceiling = may_rise ? HUGE_VALF : 0;
  Grid grid;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    grid.offset[lane] = std::min(data_.low[lane], ceiling);
    grid.scale[lane] = (data_.high[lane] - grid.offset[lane]) / data_.levels.highest;
  }
  return grid;
}

void Tile::prepare(Emphasis emphasis, const float* importance) {
  const bool given = importance != nullptr;
  transpose(weights_, group_size_, kLanes, {data_.values.data(), group_size_}, isa_);
  if (given) transpose(importance, group_size_, kLanes, {data_.emphasis.data(), group_size_}, isa_);
  by_size<weigh<16>, weigh<32>>(group_size_, isa_, &data_, emphasis, given);
}

Grid Tile::fit_from_zero(std::span<const float> targets) const {
  Best best{};
  for (const float target : targets) {
    if (data_.levels.uneven) {
      dispatch<try_from_zero<32, true>>(isa_, &data_, target, &best, isa_);
    } else {
      by_size<try_from_zero<16, false>, try_from_zero<32, false>>(group_size_, isa_, &data_, target,
                                                                  &best, isa_);
    }
  }
  return in_units_of_weights(best.grid, data_);
}

Grid Tile::fit_range(std::span<const float> stretches, bool may_rise) const {
  constexpr int kRefits = 2;
  Sums sums;
  by_size<add_up<16>, add_up<32>>(group_size_, isa_, &data_, &sums);
  Grid span = spanning_range(may_rise);
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    span.scale[lane] *= data_.unit[lane];
    span.offset[lane] *= data_.unit[lane];
  }
  Best best{span, {}};
  const auto attempt = [&](const Grid& trial) {
    by_size<try_range<16>, try_range<32>>(group_size_, isa_, &data_, &sums, &trial,
                                          may_rise ? 1.0F : 0.0F, &best);
  };
  const float highest = data_.levels.highest;
  for (const float stretch : stretches) {
    Grid trial = span;
    for (float& scale : trial.scale) scale *= highest / (highest + stretch);
    attempt(trial);
  }
  for (int i = 0; i < kRefits; ++i) attempt(Grid(best.grid));
  return in_units_of_weights(best.grid, data_);
}

Lanes Tile::error_of(const Grid& grid) const {
  Lanes errors;
  if (data_.levels.uneven) {
    dispatch<measure<32, true, false>>(isa_, &data_, &grid, &errors, isa_);
  } else if (data_.levels.lowest < 0) {
    by_size<measure<16, false, false>, measure<32, false, true>>(group_size_, isa_, &data_, &grid,
                                                                 &errors, isa_);
  } else {
    by_size<measure<16, false, true>, measure<32, false, true>>(group_size_, isa_, &data_, &grid,
                                                                &errors, isa_);
  }
  return errors;
}

void Tile::round_to(const Grid& grid, std::uint8_t* codes) const {
  if (data_.levels.uneven) {
    code_as_iq4(weights_, grid.scale, data_.levels, codes, isa_);
  } else {
    by_size<round_all<16>, round_all<32>>(group_size_, isa_, weights_, data_.levels, &grid, codes);
  }
}

}  // namespace anyweights::kernels
