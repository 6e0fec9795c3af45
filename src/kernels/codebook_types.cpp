#include "kernels/codebook_types.h"

#include "kernels/codebook_runs.h"
#include "kernels/recipes.h"

namespace anyweights::kernels {
namespace {

constexpr float kShift = 0.125F;
constexpr std::size_t kRunsInGroup = kLargestGroup / kRun;

// A group, rounded at one scale.
struct alignas(64) Attempt {
  Lanes scale;
  Lanes shift;
  Lanes error;
  std::array<Rounded, kRunsInGroup> runs;  // In the order of the weights.
};

// The weighted error of a group, and how it changes with the scale.
struct alignas(64) Errors {
  Lanes error;
  Lanes slope;
  Lanes curve;
};

void add_errors(const Run& values, const Run& levels, const Lanes* __restrict importance,
                Errors& __restrict sums) {
  FOR_EACH_LANE(lane) {
    FOR_EACH_OF_RUN(i) {
      const float level = levels[i][lane];
      const float error = values[i][lane] - level;
      sums.error[lane] += importance[i][lane] * error * error;
      sums.slope[lane] += importance[i][lane] * error * level;
      sums.curve[lane] += importance[i][lane] * level * level;
    }
  }
}

class BookRounder {
 public:
  BookRounder(const BookRecipe& recipe, Strip& strip, const Feedback* feedback, Isa isa)
      : runs_(recipe, strip, isa),
        recipe_(recipe),
        strip_(strip),
        feedback_(feedback),
        size_(recipe.group_size),
        isa_(isa) {}

  void round(bool has_importance) {
    weigh(has_importance);
    // Keeping outliers adds plain error, which more trials win back.
    const int trials = feedback_ != nullptr
                           ? recipe_.trials_with_feedback
                           : recipe_.trials + (keeps_outliers(has_importance) ? 3 : 0);
    choose_step();
    for (std::size_t first = 0; first < kSpan; first += size_) {
      if (feedback_ != nullptr) strip_.catch_up(*feedback_, first, size_, isa_);
      round_group(first, trials);
    }
  }

  void pack(StripOutput out) const {
    BookChoice choice{};
    const EntryFinder& finder = recipe_.finders().exact;
    const std::size_t halves = kRun / recipe_.book->run;
    for (std::size_t row = 0; row < out.rows; ++row) {
      choice.d = d_[row];
      for (std::size_t i = 0; i < kSpan / size_; ++i) choice.scales[i] = scales_[i][row];
      for (std::size_t i = 0; i < kSpan / kRun; ++i) choice.signs[i] = signs_[i][row];
      for (std::size_t i = 0; i < kSpan / kRun * halves; ++i)
        choice.indices[i] = static_cast<std::uint16_t>(finder.index_of(entries_[i][row]));
      recipe_.pack(choice, out.first + (row * out.stride));
    }
  }

 private:
  std::size_t column_of(std::size_t step) const {
    return feedback_ != nullptr ? feedback_->order[step] : step;
  }

  // IQ3_S is often made with no importance, and a model may not survive a weight that is clipped.
  bool keeps_outliers(bool has_importance) const {
    return !has_importance && recipe_.dtype == DType::IQ3_S;
  }

  // As in ggml, large weights count for more, unless feedback makes up for their errors.
  void weigh(bool has_importance) {
    if (feedback_ != nullptr) {
      for (std::size_t i = 0; i < kSpan; ++i) {
        strip_.importance[i].fill(feedback_->importance_in_run[i]);
        strip_.roots[i].fill(std::sqrt(feedback_->importance_in_run[i]));
      }
      return;
    }
    const bool by_square = keeps_outliers(has_importance);
    alignas(64) Lanes squares{};
    for (const Lanes& column : strip_.targets) {
      FOR_EACH_LANE(lane) squares[lane] += column[lane] * column[lane];
    }
    alignas(64) Lanes inverses;
    FOR_EACH_LANE(lane) {
      inverses[lane] = either(squares[lane] > 0x1p-100F, kSpan / squares[lane], 0);
    }
    for (std::size_t i = 0; i < kSpan; ++i) {
      Lanes& importance = strip_.importance[i];
      if (!has_importance) importance.fill(1);
      FOR_EACH_LANE(lane) {
        const float value = strip_.targets[i][lane];
        const float size = 2 + (value * value * inverses[lane]);
        importance[lane] *= either(by_square, size, std::sqrt(size));
        strip_.roots[i][lane] = std::sqrt(importance[lane]);
      }
    }
  }

  // The scale that should suit a group. A column that counts far more than the others must not
  // decide it alone.
  Lanes scale_for(std::size_t start) const {
    alignas(64) Lanes squares{};
    alignas(64) Lanes total{};
    alignas(64) Lanes largest{};
    for (std::size_t i = start; i < start + size_; ++i) {
      FOR_EACH_LANE(lane) {
        const float weight = strip_.roots[i][lane];
        squares[lane] += weight * strip_.targets[i][lane] * strip_.targets[i][lane];
        total[lane] += weight;
        const float magnitude = std::fabs(strip_.targets[i][lane]);
        largest[lane] = magnitude > largest[lane] ? magnitude : largest[lane];
      }
    }
    FOR_EACH_LANE(lane) {
      squares[lane] = (recipe_.of_spread * std::sqrt(squares[lane] * inverse_of(total[lane]))) +
                      (recipe_.of_largest * largest[lane]);
    }
    return squares;
  }

  void choose_step() {
    step_.fill(0);
    for (std::size_t start = 0; start < kSpan; start += size_) {
      const Lanes& scales = first_scales_[start / size_] = scale_for(start);
      FOR_EACH_LANE(lane) step_[lane] = scales[lane] > step_[lane] ? scales[lane] : step_[lane];
    }
    for (float& step : step_) {
      step /= recipe_.unit * recipe_.largest_scale;
      // No level is zero, and far below the least F16 a step of zero is the better.
      step = either(step > 0x1p-32F, step, 0);
    }
    round_to_halves(step_.data(), d_.data(), kLanes);
    for (float& step : step_) step *= recipe_.unit;
  }

  // Those of the run at `step`, whose group starts at `first`.
  void keep_residuals(std::size_t first, std::size_t step, const Lanes& scales,
                      const Rounded& rounded) {
    const std::uint32_t are_signs = recipe_.is_shifted() ? 0 : ~0U;
    for (const std::size_t end = step + kRun; step < end; ++step) {
      const std::size_t column = column_of(step);
      Lanes& residuals = strip_.residuals[step];
      FOR_EACH_LANE(lane) {
        const float level = negated_if_bit(rounded.levels[column % kRun][lane],
                                           rounded.signs[lane] & are_signs, column % kRun);
        residuals[lane] = strip_.targets[column][lane] - (level * scales[lane]);
      }
      add_shares(residuals, feedback_->shares_of(step) + first, &strip_.residuals[first],
                 step - first, isa_);
    }
  }

  Lanes scales_of(const Attempt& attempt) const {
    Lanes scales;
    FOR_EACH_LANE(lane) scales[lane] = (attempt.scale[lane] + 0.5F) * step_[lane];
    return scales;
  }

  // The entries that were found at one scale may be better at another.
  void refit(const Errors& sums, Attempt& __restrict attempt) const {
    FOR_EACH_LANE(lane) {
      const float tried = attempt.scale[lane] + 0.5F;
      const float wanted = tried * (1 + (sums.slope[lane] * inverse_of(sums.curve[lane])));
      attempt.scale[lane] = round_small(limited(wanted - 0.5F, 0, recipe_.largest_scale));
      const float change = ((attempt.scale[lane] + 0.5F) / tried) - 1;
      const float gain = change * ((2 * sums.slope[lane]) - (change * sums.curve[lane]));
      attempt.error[lane] = (sums.error[lane] - gain) * tried * tried;
    }
  }

  void make(std::size_t first, Attempt& attempt) {
    const Lanes scales = scales_of(attempt);
    const float farthest = farthest_;
    Errors sums{};
    alignas(64) Lanes inverses;
    FOR_EACH_LANE(lane) inverses[lane] = inverse_of(scales[lane]);
    for (std::size_t step = first; step < first + size_; step += kRun) {
      const std::size_t start = column_of(step) / kRun * kRun;
      alignas(64) Run fed;
      const Lanes* targets = &strip_.targets[start];
      if (feedback_ != nullptr && step > first) {
        std::copy_n(targets, kRun, fed.begin());
        targets = fed.data();
        for (std::size_t i = step; i < step + kRun; ++i) {
          add_shares(fed[column_of(i) % kRun], feedback_->shares_of(i) + first,
                     &strip_.residuals[first], step - first, isa_);
        }
      }
      alignas(64) Run values;
      FOR_EACH_LANE(lane) {
        FOR_EACH_OF_RUN(i)
          values[i][lane] = limited(targets[i][lane] * inverses[lane], -farthest, farthest);
      }
      Rounded& rounded = attempt.runs[runs_.place_in_group(start) / kRun];
      runs_.round(values, start, attempt.shift, rounded);
      add_errors(values, rounded.levels, &strip_.importance[start], sums);
      if (feedback_ != nullptr && step + kRun < first + size_)
        keep_residuals(first, step, scales, rounded);
    }
    refit(sums, attempt);
  }

  void try_out(std::size_t first, const Lanes& scale) {
    attempt_.scale = scale;
    make(first, attempt_);
    for (std::size_t i = 0; i < size_ / kRun; ++i)
      best_.runs[i].take(attempt_.runs[i], attempt_.error, best_.error, feedback_ != nullptr);
    FOR_EACH_LANE(lane) {
      const bool better = attempt_.error[lane] < best_.error[lane];
      best_.scale[lane] = either(better, attempt_.scale[lane], best_.scale[lane]);
      best_.shift[lane] = either(better, attempt_.shift[lane], best_.shift[lane]);
      best_.error[lane] = either(better, attempt_.error[lane], best_.error[lane]);
    }
  }

  // The scales that have been tried lie side by side, and grow at the end that the best is nearer
  // to.
  void round_group(std::size_t first, int trials) {
    const std::size_t start = column_of(first) / size_ * size_;
    const float largest = recipe_.largest_scale;
    runs_.start_group(start);
    // Feedback has changed the targets since the step was chosen.
    alignas(64) Lanes next = feedback_ != nullptr ? scale_for(start) : first_scales_[start / size_];
    FOR_EACH_LANE(lane) {
      next[lane] = round_small(limited((next[lane] * inverse_of(step_[lane])) - 0.5F, 0, largest));
    }
    best_.error.fill(HUGE_VALF);
    attempt_.shift.fill(kShift);
    try_out(first, next);
    if (recipe_.signs == Signs::shift_of_group) {
      attempt_.shift.fill(-kShift);
      try_out(first, next);
      attempt_.shift = best_.shift;
    }
    alignas(64) Lanes low = next;
    alignas(64) Lanes high = next;
    const float stride = recipe_.stride;
    for (int trial = 1; trial < trials; ++trial) {
      FOR_EACH_LANE(lane) {
        const float best = best_.scale[lane];
        const bool rises =
            (2 * best >= low[lane] + high[lane] && high[lane] < largest) || low[lane] <= 0;
        const float above = high[lane] + stride;
        const float below = low[lane] - stride;
        next[lane] = limited(
            either(rises, best > above ? best : above, best < below ? best : below), 0, largest);
        high[lane] = either(rises, next[lane], high[lane]);
        low[lane] = either(rises, low[lane], next[lane]);
      }
      try_out(first, next);
    }
    keep(first, start);
  }

  void keep(std::size_t first, std::size_t start) {
    const std::size_t halves = kRun / recipe_.book->run;
    FOR_EACH_LANE(lane) scales_[start / size_][lane] = static_cast<std::uint8_t>(best_.scale[lane]);
    for (std::size_t step = first; step < first + size_; step += kRun) {
      const std::size_t run = column_of(step) / kRun;
      const Rounded& rounded = best_.runs[runs_.place_in_group(run * kRun) / kRun];
      FOR_EACH_LANE(lane) signs_[run][lane] = static_cast<std::uint8_t>(rounded.signs[lane]);
      for (std::size_t half = 0; half < halves; ++half) {
        FOR_EACH_LANE(lane)
          entries_[(run * halves) + half][lane] =
              static_cast<std::uint16_t>(rounded.entries[half][lane]);
      }
      if (feedback_ != nullptr) keep_residuals(first, step, scales_of(best_), rounded);
    }
  }

  RunRounder runs_;
  Attempt attempt_{};
  Attempt best_{};
  alignas(64) Lanes step_;
  std::array<Lanes, 16> first_scales_;
  std::array<blocks::F16, kLanes> d_;
  std::array<blocks::Octets<kLanes>, 16> scales_;
  std::array<blocks::Octets<kLanes>, 32> signs_;
  std::array<std::array<std::uint16_t, kLanes>, 64> entries_;
  const BookRecipe& recipe_;
  Strip& strip_;
  const Feedback* feedback_;
  std::size_t size_;
  float farthest_ = 1e4F;  // In levels. Not a constant, for the sake of `limited`.
  Isa isa_;
};

void round_strip(BookRounder* rounder, bool has_importance) { rounder->round(has_importance); }

}  // namespace

float range_of_codebook_type(DType dtype) {
  const BookRecipe* recipe = book_recipe_for(dtype);
  if (recipe == nullptr) return 0;
  return kLargestHalf * recipe->unit * recipe->largest_scale /
         (recipe->of_spread + recipe->of_largest);
}

void round_to_codebook(DType dtype, Strip& strip, bool has_importance, const Feedback* feedback,
                       StripOutput out, Isa isa) {
  BookRounder rounder(*book_recipe_for(dtype), strip, feedback, isa);
  dispatch<round_strip>(isa, &rounder, has_importance);
  rounder.pack(out);
}

}  // namespace anyweights::kernels
