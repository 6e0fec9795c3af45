#include "kernels/fed_rounding.h"

namespace anyweights::kernels {
namespace {

using blocks::F16;
using Halves = std::array<F16, kLanes>;
using LaneCodes = std::array<std::uint8_t, kLanes>;

constexpr std::size_t kMostGroups = 16;

template <bool uneven>
void round_column(const Grid* __restrict grid, const Lanes* __restrict inverses, Levels levels,
                  float importance, Lanes* __restrict residuals, Lanes* __restrict errors,
                  LaneCodes* __restrict codes) {
  if (codes != nullptr) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const float steps = ((*residuals)[lane] - grid->offset[lane]) * (*inverses)[lane];
      (*codes)[lane] = static_cast<std::uint8_t>(nearest_index<uneven>(steps, levels));
    }
  }
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    const float target = (*residuals)[lane] - grid->offset[lane];
    const float residual =
        target - (nearest_level<uneven>(target * (*inverses)[lane], levels) * grid->scale[lane]);
    (*residuals)[lane] = residual;
    (*errors)[lane] += residual * residual * importance;
  }
}

class FedRounder {
 public:
  FedRounder(const Recipe* recipe, Strip* strip, const Feedback* feedback, Isa isa)
      : recipe_(*recipe),
        strip_(*strip),
        feedback_(*feedback),
        size_(recipe->group_size),
        isa_(isa) {}

  void round() {
    if (recipe_.is_grouped()) choose_steps();
    for (std::size_t first = 0; first < feedback_.order.size(); first += size_) {
      strip_.catch_up(feedback_, first, size_, isa_);
      round_group(first);
    }
  }

  void pack(StripOutput out) const {
    const DTypeInfo& type = info(recipe_.dtype);
    const std::size_t columns = feedback_.order.size();
    Choice choice;
    for (std::size_t row = 0; row < out.rows; ++row) {
      for (std::size_t i = 0; i < columns; ++i) choice.codes[i] = codes_[i][row];
      for (std::size_t group = 0; group < columns / size_; ++group) {
        choice.d[group] = d_[group][row];
        choice.d_offset[group] = d_offset_[group][row];
        choice.scales[group] = scales_[group][row];
        choice.minimums[group] = minimums_[group][row];
      }
      recipe_.pack_blocks(choice, columns / type.block_elements, type.block_elements,
                          type.block_elements / size_, out.first + (row * out.stride));
    }
  }

 private:
  // The scale and the depth of the minimum, in the steps of the block. A block of one group has
  // steps of 1.
  struct alignas(64) Multiples {
    Lanes scale;
    Lanes depth;
  };

  // Those of the block must be known before any of its groups is rounded.
  void choose_steps() {
    constexpr float kHeadroom = 1.12F;  // Feedback widens the groups that come later.
    const Levels range = recipe_.multiples;
    Multiples most{};
    for (std::size_t start = 0; start < kSpan; start += size_) {
      alignas(64) Lanes low{};
      alignas(64) Lanes high{};
      for (std::size_t i = start; i < start + size_; ++i) {
        for (std::size_t lane = 0; lane < kLanes; ++lane) {
          const float value = strip_.targets[i][lane];
          low[lane] = value < low[lane] ? value : low[lane];
          high[lane] = value > high[lane] ? value : high[lane];
        }
      }
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        const float scale = recipe_.has_offset()
                                ? (high[lane] - low[lane]) / recipe_.levels.highest
                                : std::max(high[lane], -low[lane]) / -recipe_.levels.lowest;
        most.scale[lane] = std::max(most.scale[lane], scale);
        most.depth[lane] = std::max(most.depth[lane], 0 - low[lane]);
      }
    }
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      steps_.scale[lane] = most.scale[lane] * kHeadroom / range.highest;
      steps_.depth[lane] = most.depth[lane] * kHeadroom / range.highest;
    }
    round_to_halves(steps_.scale.data(), d_[0].data(), kLanes);
    round_to_halves(steps_.depth.data(), d_offset_[0].data(), kLanes);
  }

  Grid fit(std::size_t start) const {
    const Tile tile(std::span(strip_.targets).subspan(start, size_), &feedback_.importance[start],
                    recipe_.levels, isa_);
    if (recipe_.has_offset()) return tile.fit_range(recipe_.trials, !recipe_.is_grouped());
    return recipe_.trials.empty() ? tile.spanning_from_zero(recipe_.levels.lowest)
                                  : tile.fit_from_zero(recipe_.trials);
  }

  // The `trial`th way to store a grid near `fitted`.
  Multiples near(const Grid& fitted, int trial) const {
    const Levels range = recipe_.multiples;
    const auto wider = static_cast<float>(recipe_.has_offset() ? trial / 2 : trial - 1);
    const auto deeper = static_cast<float>(trial % 2);
    Multiples multiples;
    if (!recipe_.is_grouped()) {
      const float spread =
          1 + (0.25F * static_cast<float>(trial - 1) /
               (recipe_.levels.uneven ? 15 : recipe_.levels.highest - recipe_.levels.lowest));
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        multiples.scale[lane] = fitted.scale[lane] * spread;
        multiples.depth[lane] = 0 - (fitted.offset[lane] * spread);
      }
      Halves unused;
      round_to_halves(multiples.scale.data(), unused.data(), kLanes);
      round_to_halves(multiples.depth.data(), unused.data(), kLanes);
      return multiples;
    }
    const auto from_floor = [&](float wanted, float step, float distance) {
      const float multiple = limited(wanted * inverse_of(step), -256, 256);
      const auto floor = static_cast<float>(static_cast<int>(multiple));
      return limited(floor + either(multiple < 0, -distance, distance), range.lowest,
                     range.highest);
    };
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      multiples.scale[lane] = from_floor(fitted.scale[lane], steps_.scale[lane], wider);
      multiples.depth[lane] = from_floor(-fitted.offset[lane], steps_.depth[lane], deeper);
    }
    return multiples;
  }

  // Leaves the residuals in the strip, and returns what they cost.
  Lanes error_of(std::size_t first, const Multiples& multiples, bool keeps_codes) {
    Grid grid;
    alignas(64) Lanes inverses;
    const float has_offset = recipe_.has_offset() ? 1 : 0;
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      grid.scale[lane] = multiples.scale[lane] * steps_.scale[lane];
      grid.offset[lane] = -multiples.depth[lane] * steps_.depth[lane] * has_offset;
      inverses[lane] = inverse_of(grid.scale[lane]);
    }
    alignas(64) Lanes errors{};
    for (std::size_t step = first; step < first + size_; ++step) {
      const std::size_t column = feedback_.order[step];
      Lanes& residuals = strip_.residuals[step] = strip_.targets[column];
      add_shares(residuals, feedback_.shares_of(step) + first, &strip_.residuals[first],
                 step - first, isa_);
      const float importance = feedback_.importance[column];
      LaneCodes* codes = keeps_codes ? &codes_[column] : nullptr;
      if (recipe_.levels.uneven) {
        round_column<true>(&grid, &inverses, recipe_.levels, importance, &residuals, &errors,
                           codes);
      } else {
        round_column<false>(&grid, &inverses, recipe_.levels, importance, &residuals, &errors,
                            codes);
      }
    }
    return errors;
  }

  void round_group(std::size_t first) {
    const int trials = recipe_.has_offset()                             ? 4
                       : recipe_.trials.empty() && recipe_.is_grouped() ? 6
                                                                        : 3;
    const std::size_t group = feedback_.order[first] / size_;
    const Grid fitted = fit(group * size_);
    Multiples best{};
    alignas(64) Lanes least;
    least.fill(HUGE_VALF);
    for (int trial = 0; trial < trials; ++trial) {
      const Multiples multiples = near(fitted, trial);
      const Lanes errors = error_of(first, multiples, false);
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        const bool better = errors[lane] < least[lane];
        least[lane] = either(better, errors[lane], least[lane]);
        best.scale[lane] = either(better, multiples.scale[lane], best.scale[lane]);
        best.depth[lane] = either(better, multiples.depth[lane], best.depth[lane]);
      }
    }
    error_of(first, best, true);
    if (recipe_.is_grouped()) {
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        scales_[group][lane] =
            static_cast<std::uint8_t>(best.scale[lane] - recipe_.multiples.lowest);
        minimums_[group][lane] = static_cast<std::uint8_t>(static_cast<int>(best.depth[lane]));
      }
    } else {
      for (float& depth : best.depth) depth = 0 - depth;
      round_to_halves(best.scale.data(), d_[group].data(), kLanes);
      round_to_halves(best.depth.data(), d_offset_[group].data(), kLanes);
    }
  }

  static Multiples ones() {
    Multiples multiples;
    multiples.scale.fill(1);
    multiples.depth.fill(1);
    return multiples;
  }

  Multiples steps_ = ones();
  const Recipe& recipe_;
  Strip& strip_;
  const Feedback& feedback_;
  std::size_t size_;
  std::array<Halves, kMostGroups> d_{};
  std::array<Halves, kMostGroups> d_offset_{};
  std::array<LaneCodes, kMostGroups> scales_{};
  std::array<LaneCodes, kMostGroups> minimums_{};
  std::array<LaneCodes, kSpan> codes_;
  Isa isa_;
};

void round_strip(FedRounder* rounder) { rounder->round(); }

}  // namespace

void round_with_feedback(const Recipe& recipe, Strip& strip, const Feedback& feedback,
                         StripOutput out, Isa isa) {
  FedRounder rounder(&recipe, &strip, &feedback, isa);
  dispatch<round_strip>(isa, &rounder);
  rounder.pack(out);
}

}  // namespace anyweights::kernels
