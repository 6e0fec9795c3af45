// What is in an array of numbers, from one pass, in parts that can be put together.
//
// A histogram over [minimum, maximum] would take a second pass. Ours has bins whose width is a
// power of two, and whose edges are multiples of it: when the range grows, whole bins merge, so the
// counts are exact and the same however the array is cut up.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/compare.h"
#include "kernels/isa.h"

namespace anyweights::kernels {

/// Moments are taken over blocks of this many elements. Adding those up in order gives the same
/// bits on any number of threads.
constexpr std::size_t kStatisticsBlock = 4096;

struct Moments {
  std::uint64_t count = 0;
  double origin = 0;  ///< One of the values. Distances from it keep digits that a mean would lose.
  Wide mean_distance = 0;
  Wide squared_deviations = 0;

  double mean() const { return static_cast<double>(origin + mean_distance); }

  Moments& operator+=(const Moments& other);
};

/// The range of some finite values, and how many lie in each bin.
class Distribution {
 public:
  static constexpr std::size_t kMostBins = 32;

  explicit Distribution(DType dtype);

  /// Makes room for values from `low` to `high`.
  void cover(double low, double high);
  Distribution& operator+=(const Distribution& other);

  bool empty() const { return minimum_ > maximum_; }
  double minimum() const { return minimum_; }
  double maximum() const { return maximum_; }

  /// Bin `i` runs from (first + i) * 2^exponent up to, but not including, the next.
  int exponent() const { return exponent_; }
  std::int64_t first() const { return first_; }
  std::size_t bin_of(double value) const;

  std::uint64_t& operator[](std::size_t bin) { return counts_[bin]; }
  std::uint64_t operator[](std::size_t bin) const { return counts_[bin]; }

 private:
  void take_counts(const Distribution& finer);

  int mantissa_bits_;
  int exponent_;
  std::int64_t first_ = 0;
  double minimum_ = HUGE_VAL;
  double maximum_ = -HUGE_VAL;
  std::array<std::uint64_t, kMostBins> counts_{};
};

struct NonFinite {
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;

  NonFinite& operator+=(const NonFinite& other);
};

struct Summary {
  Distribution distribution;
  std::vector<Moments> blocks{};  ///< Of the finite values.
  std::uint64_t zeros = 0;
  NonFinite non_finite{};
};

/// The result is the same on every instruction set.
Summary summarize(Elements values, std::size_t count, Isa isa = best_isa());

NonFinite count_non_finite(Elements values, std::size_t count, Isa isa = best_isa());

}  // namespace anyweights::kernels
