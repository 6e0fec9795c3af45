// The search of search.h, for longer groups, and for scales that are stored as they are. Here too
// each group has a lane to itself, so the result is the same for any width of vector.

#include <algorithm>
#include <cmath>

#include "kernels/gather.h"
#include "kernels/levels.h"
#include "kernels/rounding.h"

namespace anyweights::kernels {
namespace {

constexpr std::size_t kGroups = 32;
constexpr std::size_t kSlab = 16;  // The loop over a slab is unrolled, and that over lanes is not.
constexpr std::size_t kLongestGroup = 128;

using PerGroup = std::array<float, kGroups>;
using Rows = std::array<PerGroup, kLongestGroup>;

// Weights are divided by the largest magnitude of their group, so that no sum overflows.
struct alignas(64) Groups {
  Rows values;
  Rows importance;
  Rows emphasis;
  PerGroup low;
  PerGroup high;
  PerGroup largest;  // Before the division.
  PerGroup sum_w;    // Of the emphasis.
  PerGroup sum_x;    // Of the emphasis times the value.
  std::size_t size;
  Levels levels;
};

// value = level * scale + bias
struct alignas(64) Trial {
  PerGroup scale;
  PerGroup bias;
};

// Over the levels q that the values x round to, each term times its emphasis.
struct alignas(64) Moments {
  PerGroup q;
  PerGroup xq;
  PerGroup qq;
};

// The best so far, and by how much it lessens the error of rounding all to zero.
struct Leader {
  Trial trial;
  PerGroup gain;

  void consider(std::size_t lane, float scale, float bias, float its_gain) {
    const bool better = its_gain > gain[lane];
    trial.scale[lane] = either(better, scale, trial.scale[lane]);
    trial.bias[lane] = either(better, bias, trial.bias[lane]);
    gain[lane] = either(better, its_gain, gain[lane]);
  }
};

void into_lanes(const float* in, std::size_t groups, std::size_t size, Rows& rows) {
  constexpr std::int64_t kFloat = sizeof(float);
  const auto length = static_cast<std::int64_t>(size);
  if (groups < kGroups) rows = {};
  gather(reinterpret_cast<const std::byte*>(in), reinterpret_cast<std::byte*>(rows.data()),
         {{static_cast<std::int64_t>(groups), length * kFloat, kFloat},
          {length, kFloat, sizeof(PerGroup)}},
         kFloat);
}

// As for ggml's types, large weights count for more than plain least squares would have it.
template <Codes codes>
void prepare(Groups* __restrict groups, bool by_square) {
  const std::size_t size = groups->size;
  PerGroup low = groups->values[0];
  PerGroup high = low;
  for (std::size_t i = 1; i < size; ++i) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kGroups; ++lane) {
      low[lane] = std::min(low[lane], groups->values[i][lane]);
      high[lane] = std::max(high[lane], groups->values[i][lane]);
    }
  }
  PerGroup unit;
  PerGroup mean_square{};
  for (std::size_t lane = 0; lane < kGroups; ++lane) {
    groups->largest[lane] = std::max(-low[lane], high[lane]);
    unit[lane] = inverse_of(groups->largest[lane]);
    groups->low[lane] = low[lane] * unit[lane];
    groups->high[lane] = high[lane] * unit[lane];
  }
  const float share = 1 / static_cast<float>(size);
  for (std::size_t i = 0; i < size; ++i) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kGroups; ++lane) {
      const float x = groups->values[i][lane] * unit[lane];
      groups->values[i][lane] = codes == Codes::fp4 ? std::fabs(x) : x;
      mean_square[lane] += x * x * share;
    }
  }
  groups->sum_w = groups->sum_x = {};
  for (std::size_t i = 0; i < size; ++i) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kGroups; ++lane) {
      const float x = groups->values[i][lane];
      const float square = mean_square[lane] + (x * x);
      const float w = groups->emphasis[i][lane] =
          groups->importance[i][lane] *
          either(by_square, square, std::sqrt(mean_square[lane] + square));
      if constexpr (codes != Codes::affine) continue;
      groups->sum_w[lane] += w;
      groups->sum_x[lane] += w * x;
    }
  }
}

template <Codes codes>
Moments round_to(const Groups* __restrict groups, const Trial& trial) {
  const Levels levels = groups->levels;
  PerGroup inverse;
  for (std::size_t lane = 0; lane < kGroups; ++lane) inverse[lane] = inverse_of(trial.scale[lane]);
  Moments sums;
  const auto add_slab = [&](std::size_t slab, auto is_first) {
    const PerGroup* const values = &groups->values[slab];
    const PerGroup* const emphasis = &groups->emphasis[slab];
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kGroups; ++lane) {
      float sum_q = 0;
      float sum_xq = 0;
      float sum_qq = 0;
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kSlab; ++i) {
        const float x = values[i][lane];
        const float above = codes == Codes::affine ? x - trial.bias[lane] : x;
        const float q = nearest<codes>(above * inverse[lane], levels);
        const float weighted = emphasis[i][lane] * q;
        if constexpr (codes == Codes::affine) sum_q += weighted;
        sum_xq += weighted * x;
        sum_qq += weighted * q;
      }
      sums.q[lane] = is_first ? sum_q : sums.q[lane] + sum_q;
      sums.xq[lane] = is_first ? sum_xq : sums.xq[lane] + sum_xq;
      sums.qq[lane] = is_first ? sum_qq : sums.qq[lane] + sum_qq;
    }
  };
  add_slab(0, std::true_type());
  for (std::size_t slab = kSlab; slab < groups->size; slab += kSlab)
    add_slab(slab, std::false_type());
  return sums;
}

template <Codes codes>
void fit_near(const Groups* __restrict groups, const Trial& trial, Leader* __restrict best) {
  const Moments sums = round_to<codes>(groups, trial);
  for (std::size_t lane = 0; lane < kGroups; ++lane) {
    const float scale = sums.xq[lane] * inverse_of(sums.qq[lane]);
    best->consider(lane, scale, 0, scale * sums.xq[lane]);
  }
}

// Each trial takes the weight that reaches furthest to its end of the levels times a stretch,
// rounds, and solves for the scale by least squares. Integers then try each side of the best.
// A negative scale would often fit better, but vLLM's kernel for 8-bit activations misreads one.
template <Codes codes>
void fit_scale(const Groups* __restrict groups, Leader* __restrict best) {
  constexpr bool kIsNf4 = codes == Codes::nf4;
  constexpr int kTrials = kIsNf4 ? 2 : 6;
  constexpr float kLeast = kIsNf4 ? 0.99F : 0.95F;
  constexpr float kMost = kIsNf4 ? 1.08F : 1.23F;
  Trial trial{};
  for (int step = 0; step < kTrials; ++step) {
    const float stretch = kLeast + ((kMost - kLeast) / (kTrials - 1) * static_cast<float>(step));
    for (std::size_t lane = 0; lane < kGroups; ++lane) {
      trial.scale[lane] = std::max(groups->low[lane] / groups->levels.lowest,
                                   groups->high[lane] / groups->levels.highest) /
                          stretch;
    }
    fit_near<codes>(groups, trial, best);
  }
  if constexpr (kIsNf4) return;
  const PerGroup middle = best->trial.scale;
  for (const float factor : {0.978F, 1.022F}) {
    for (std::size_t lane = 0; lane < kGroups; ++lane) trial.scale[lane] = middle[lane] * factor;
    fit_near<codes>(groups, trial, best);
  }
}

void fit_line(const Groups* __restrict groups, const Trial trial, Leader* __restrict best) {
  const Moments sums = round_to<Codes::affine>(groups, trial);
  for (std::size_t lane = 0; lane < kGroups; ++lane) {
    const float sum_w = groups->sum_w[lane];
    const float sum_x = groups->sum_x[lane];
    // If nearly all the emphasis is on one level, the line is rounding noise.
    const float spread = (sum_w * sums.qq[lane]) - (sums.q[lane] * sums.q[lane]);
    const float fitted = ((sums.qq[lane] * sum_x) - (sums.q[lane] * sums.xq[lane])) / spread;
    const float bias = either(spread > 1e-4F * sum_w * sums.qq[lane], fitted, trial.bias[lane]);
    const float slope = sums.xq[lane] - (bias * sums.q[lane]);
    const float scale = slope * inverse_of(sums.qq[lane]);
    const float gain = (scale * slope) + (bias * ((2 * sum_x) - (bias * sum_w)));
    best->consider(lane, scale, bias, either(scale > 0, gain, 0));
  }
}

// The same for the grid near `trial` that has a level at zero.
void fit_through_zero(const Groups* __restrict groups, Trial trial, Leader* __restrict best) {
  PerGroup zero;
  for (std::size_t lane = 0; lane < kGroups; ++lane) {
    zero[lane] = round_small(-trial.bias[lane] * inverse_of(trial.scale[lane]));
    trial.bias[lane] = -zero[lane] * trial.scale[lane];
  }
  const Moments sums = round_to<Codes::affine>(groups, trial);
  for (std::size_t lane = 0; lane < kGroups; ++lane) {
    const float z = zero[lane];
    const float slope = sums.xq[lane] - (z * groups->sum_x[lane]);
    const float scale =
        slope * inverse_of(sums.qq[lane] + (z * ((z * groups->sum_w[lane]) - (2 * sums.q[lane]))));
    best->consider(lane, scale, -z * scale, either(scale > 0, scale * slope, 0));
  }
}

// Each trial moves the two ends of the range inwards, by parts of a step. Weights that meet large
// activations tend to be near zero, so unless their importance is known, zero stays exact.
void fit_range(const Groups* __restrict groups, bool has_importance, Leader* __restrict best) {
  const auto fit = [&](const Trial& trial) {
    has_importance ? fit_line(groups, trial, best) : fit_through_zero(groups, trial, best);
  };
  constexpr std::array kInsets = {-0.2F, 0.2F, 0.6F};
  const float steps = groups->levels.highest;
  for (const float from_low : kInsets) {
    for (const float from_high : kInsets) {
      Trial trial;
      for (std::size_t lane = 0; lane < kGroups; ++lane) {
        trial.scale[lane] =
            (groups->high[lane] - groups->low[lane]) / (steps + from_low + from_high);
        trial.bias[lane] = groups->low[lane] + (from_low * trial.scale[lane]);
      }
      fit(trial);
    }
  }
  fit(best->trial);
}

// FP4's scales have so few values that each trial is one of those near the spanning scale. Here the
// leader has the scale as it is stored.
template <class Scale>
void pick_scale(const Groups* __restrict groups, float divisor, Leader* __restrict best) {
  constexpr bool kIsPower = std::is_same_v<Scale, E8M0>;
  constexpr std::int32_t kHighest = kIsPower ? 254 : E4M3::kLargest;
  constexpr std::int32_t kLowest = kIsPower ? 68 : 1;
  // Four or five steps up, the largest weight meets the level 4, where the levels lie closer.
  constexpr std::array kSteps = {-1, 0, 1, 4, 5};
  std::array<std::int32_t, kGroups> spanning;
  PerGroup unit;
  for (std::size_t lane = 0; lane < kGroups; ++lane) {
    spanning[lane] = Scale::encode(groups->largest[lane] * divisor / kLargestFp4).bits;
    unit[lane] = inverse_of(groups->largest[lane]) / divisor;
  }
  for (const std::int32_t step : std::span(kSteps).first(kIsPower ? 3 : kSteps.size())) {
    PerGroup stored;
    Trial trial{};
    for (std::size_t lane = 0; lane < kGroups; ++lane) {
      const std::int32_t code = std::min(std::max(spanning[lane] + step, kLowest), kHighest);
      stored[lane] = Scale::decode(static_cast<std::uint8_t>(code));
      trial.scale[lane] = stored[lane] * unit[lane];
    }
    if (step == kSteps.front()) best->trial.scale = stored;
    const Moments sums = round_to<Codes::fp4>(groups, trial);
    for (std::size_t lane = 0; lane < kGroups; ++lane) {
      const float scale = trial.scale[lane];
      best->consider(lane, stored[lane], 0,
                     scale * ((2 * sums.xq[lane]) - (scale * sums.qq[lane])));
    }
  }
}

template <Codes codes>
void search(const Rounding* rounding, Groups* __restrict groups, bool has_importance,
            Leader* __restrict best) {
  // These two can only clip a large weight by much, which seldom pays unless it is known to count
  // little.
  const bool clips = codes == Codes::centred || rounding->scale_type == DType::F8_E8M0;
  prepare<codes>(groups, clips && !has_importance);
  if constexpr (codes == Codes::fp4) {
    rounding->scale_type == DType::F8_E8M0 ? pick_scale<E8M0>(groups, rounding->divisor, best)
                                           : pick_scale<E4M3>(groups, rounding->divisor, best);
  } else if (rounding->bits <= kMostSearchedBits) {
    codes == Codes::affine ? fit_range(groups, has_importance, best)
                           : fit_scale<codes>(groups, best);
  }
}

// Where no search has found anything, the grid spans the group.
void store(const Rounding& rounding, const Groups& groups, const Leader& best, std::size_t lane,
           Grids grids) {
  const DType type = rounding.scale_type;
  const float largest = groups.largest[lane];
  float& scale = grids.scales[lane];
  float& bias = grids.biases[lane] = 0;
  if (rounding.codes == Codes::fp4) {
    scale = best.trial.scale[lane];
  } else if (best.gain[lane] > 0) {
    scale = stored_as(type, std::max(best.trial.scale[lane] * largest, least_scale(type)));
    bias = stored_as(type, best.trial.bias[lane] * largest);
  } else if (rounding.codes == Codes::affine) {
    bias = stored_as(type, groups.low[lane] * largest, groups.low[lane] < 0);
    scale = spanning_scale(rounding, (groups.high[lane] * largest) - bias);
  } else {
    scale = spanning_scale(rounding, largest);
  }
}

}  // namespace

void search_grids(const Rounding& rounding, std::span<const float> weights, std::size_t group_size,
                  const float* importance, Grids grids, Isa isa) {
  Groups groups;
  groups.size = group_size;
  groups.levels = levels_of(rounding);
  const bool given = importance != nullptr;
  for (std::size_t i = 0; i < group_size && !given; ++i) groups.importance.at(i).fill(1);
  const std::size_t all = weights.size() / group_size;
  for (std::size_t first = 0; first < all; first += kGroups) {
    const std::size_t count = std::min(kGroups, all - first);
    into_lanes(&weights[first * group_size], count, group_size, groups.values);
    if (given) into_lanes(importance + (first * group_size), count, group_size, groups.importance);
    Leader best{};
    switch (rounding.codes) {
      case Codes::affine:
        dispatch<search<Codes::affine>>(isa, &rounding, &groups, given, &best);
        break;
      case Codes::fp4: dispatch<search<Codes::fp4>>(isa, &rounding, &groups, given, &best); break;
      case Codes::nf4: dispatch<search<Codes::nf4>>(isa, &rounding, &groups, given, &best); break;
      default: dispatch<search<Codes::centred>>(isa, &rounding, &groups, given, &best);
    }
    for (std::size_t lane = 0; lane < count; ++lane) {
      store(rounding, groups, best, lane, {grids.scales + first, grids.biases + first});
    }
  }
}

}  // namespace anyweights::kernels
