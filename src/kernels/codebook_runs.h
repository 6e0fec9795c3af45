// Rounding runs of eight weights to a codebook at a given scale, with their signs or their shift.
#pragma once

#include <cmath>

#include "kernels/codebook_recipes.h"
#include "kernels/feedback.h"
#include "kernels/floats.h"

#define FOR_EACH_LANE(lane) for (std::size_t lane = 0; (lane) < kLanes; ++(lane))
// Inside that loop, so that sums stay in registers.
#define FOR_EACH_OF_RUN(i) _Pragma("GCC unroll 8") for (std::size_t i = 0; (i) < kRun; ++(i))

namespace anyweights::kernels {

using Run = std::array<Lanes, kRun>;

inline std::uint32_t either_word(bool condition, std::uint32_t a, std::uint32_t b) {
  const std::uint32_t mask = 0 - one_if(condition);
  return (a & mask) | (b & ~mask);
}

inline float negated_if_bit(float value, std::uint32_t bits, std::size_t bit) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) ^ (bits >> bit << 31));
}

// Eight weights, rounded.
struct alignas(64) Rounded {
  std::array<LaneWords, 2> entries{};
  LaneWords signs{};
  Run levels;  ///< Without the signs, where the type stores those apart.

  void take(const Rounded& __restrict other, const Lanes& __restrict errors,
            const Lanes& __restrict least, bool with_levels) {
    FOR_EACH_LANE(lane) {
      const bool better = errors[lane] < least[lane];
      entries[0][lane] = either_word(better, other.entries[0][lane], entries[0][lane]);
      entries[1][lane] = either_word(better, other.entries[1][lane], entries[1][lane]);
      signs[lane] = either_word(better, other.signs[lane], signs[lane]);
    }
    for (std::size_t i = 0; with_levels && i < kRun; ++i) {
      FOR_EACH_LANE(lane)
        levels[i][lane] =
            either(errors[lane] < least[lane], other.levels[i][lane], levels[i][lane]);
    }
  }
};

/// Errors count as the importance of the strip says. `start` is always a column of it.
class RunRounder {
 public:
  RunRounder(const BookRecipe& recipe, const Strip& strip, Isa isa)
      : recipe_(recipe),
        finders_(recipe.finders()),
        strip_(strip),
        size_(recipe.group_size),
        isa_(isa) {}

  std::size_t place_in_group(std::size_t column) const { return column & (size_ - 1); }

  /// Scales its importance for the finder. To the exact one, a distance of one level typically
  /// counts 256.
  void start_group(std::size_t start) {
    const Codebook& book = *recipe_.book;
    const float gap = book.levels[1] - book.levels[0];
    const float typical = 256 * static_cast<float>(book.run * book.run) / (gap * gap);
    const bool takes_roots = finders_.quick.has_value();
    for (std::size_t first = 0; first < size_; first += book.run) {
      const Lanes* roots = &strip_.roots[start + first];
      alignas(64) Lanes factors{};
      for (std::size_t i = 0; i < book.run; ++i) {
        FOR_EACH_LANE(lane) factors[lane] += roots[i][lane];
      }
      for (float& factor : factors)
        factor = takes_roots ? inverse_of(factor) : typical * inverse_of(factor * factor);
      const Lanes* given = takes_roots ? roots : &strip_.importance[start + first];
      for (std::size_t i = 0; i < book.run; ++i) {
        FOR_EACH_LANE(lane) weights_[first + i][lane] = given[i][lane] * factors[lane];
      }
    }
  }

  /// `values` are in the units of the levels. Where signs are stored apart, they lose theirs too.
  void round(Run& values, std::size_t start, Lanes shifts, Rounded& rounded) const {
    if (!recipe_.is_shifted()) return round_signed(values, start, rounded);
    round_shifted(values, start, shifts, rounded);
    if (recipe_.signs == Signs::shift_of_group) return;
    for (float& shift : shifts) shift = -shift;
    Rounded other;
    round_shifted(values, start, shifts, other);
    rounded.take(other, error_of(values, start, other), error_of(values, start, rounded), true);
  }

 private:
  // Where the signs are odd, the weight that loses least by it takes the wrong one.
  void make_even(Run& magnitudes, const Lanes* importance, LaneWords& __restrict signs) const {
    const float lowest = recipe_.book->levels[0];
    const float rounding = (recipe_.book->levels[1] - lowest) / 3;
    alignas(64) Lanes least;
    alignas(64) LaneWords cheapest{};
    least.fill(HUGE_VALF);
    for (std::size_t i = 0; i < kRun; ++i) {
      FOR_EACH_LANE(lane) {
        const float wrong = magnitudes[i][lane] + lowest;
        const float right = limited(magnitudes[i][lane] - lowest, -lowest, rounding);
        const float cost = importance[i][lane] * ((wrong * wrong) - (right * right));
        cheapest[lane] = either_word(cost < least[lane], 1U << i, cheapest[lane]);
        least[lane] = cost < least[lane] ? cost : least[lane];
      }
    }
    FOR_EACH_LANE(lane) {
      std::uint32_t parity = signs[lane] ^ signs[lane] >> 4;
      parity ^= parity >> 2;
      cheapest[lane] &= 0 - ((parity ^ parity >> 1) & 1);
      signs[lane] ^= cheapest[lane];
    }
    for (std::size_t i = 0; i < kRun; ++i) {
      FOR_EACH_LANE(lane)
        magnitudes[i][lane] = negated_if_bit(magnitudes[i][lane], cheapest[lane], i);
    }
  }

  void find_levels(const Run& values, const Lanes* weights, Rounded& __restrict rounded) const {
    const Codebook& book = *recipe_.book;
    const auto bits = static_cast<unsigned>(16 / book.run);
    const std::uint32_t mask = (1U << bits) - 1;
    const std::size_t top = book.run == kRun ? 2 : 7;
    const float lowest = book.levels[0];
    const float gap = book.levels[1] - lowest;
    const float highest = book.levels[top];
    const float evenly_highest = lowest + (gap * static_cast<float>(top));
    for (std::size_t first = 0; first < kRun; first += book.run) {
      LaneWords& entries = rounded.entries[first / book.run];
      finders_.find(&values[first], weights + first, entries, isa_);
      for (unsigned i = 0; i < book.run; ++i) {
        Lanes& levels = rounded.levels[first + i];
        FOR_EACH_LANE(lane) {
          const auto level = static_cast<std::int32_t>(entries[lane] >> (i * bits) & mask);
          levels[lane] = lowest + (gap * static_cast<float>(level));
        }
        if (highest == evenly_highest) continue;
        for (float& level : levels) level = either(level == evenly_highest, highest, level);
      }
    }
  }

  void round_signed(Run& values, std::size_t start, Rounded& __restrict rounded) const {
    FOR_EACH_LANE(lane) {
      std::uint32_t signs = 0;
      FOR_EACH_OF_RUN(i) {
        signs |= one_if(values[i][lane] < 0) << i;
        values[i][lane] = std::fabs(values[i][lane]);
      }
      rounded.signs[lane] = signs;
    }
    if (recipe_.signs == Signs::even) make_even(values, &strip_.importance[start], rounded.signs);
    find_levels(values, &weights_[place_in_group(start)], rounded);
  }

  void round_shifted(const Run& values, std::size_t start, const Lanes& __restrict shifts,
                     Rounded& __restrict rounded) const {
    alignas(64) Run shifted;
    for (std::size_t i = 0; i < kRun; ++i) {
      FOR_EACH_LANE(lane) shifted[i][lane] = values[i][lane] - shifts[lane];
    }
    find_levels(shifted, &weights_[place_in_group(start)], rounded);
    FOR_EACH_LANE(lane) rounded.signs[lane] = one_if(shifts[lane] < 0);
    for (Lanes& levels : rounded.levels) {
      FOR_EACH_LANE(lane) levels[lane] += shifts[lane];
    }
  }

  Lanes error_of(const Run& values, std::size_t start, const Rounded& rounded) const {
    alignas(64) Lanes errors{};
    for (std::size_t i = 0; i < kRun; ++i) {
      FOR_EACH_LANE(lane) {
        const float error = values[i][lane] - rounded.levels[i][lane];
        errors[lane] += error * error * strip_.importance[start + i][lane];
      }
    }
    return errors;
  }

  alignas(64) std::array<Lanes, kLargestGroup> weights_;
  const BookRecipe& recipe_;
  const Finders& finders_;
  const Strip& strip_;
  std::size_t size_;
  Isa isa_;
};

}  // namespace anyweights::kernels
