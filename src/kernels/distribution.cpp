// Putting the parts of a summary together. The loops over elements are in statistics.cpp.

#include <algorithm>
#include <limits>

#include "kernels/statistics.h"
#include "kernels/widen.h"

namespace anyweights::kernels {
namespace {

// floor(value / 2^exponent), even if the quotient underflows.
std::int64_t floor_at(double value, int exponent) {
  const auto whole = static_cast<std::int64_t>(std::floor(std::ldexp(value, -exponent)));
  return value < 0 ? std::min<std::int64_t>(whole, -1) : whole;
}

template <class Real>
constexpr int kSmallestExponent =
    std::numeric_limits<Real>::min_exponent - std::numeric_limits<Real>::digits;

int finest_exponent(DType dtype) {
  if (info(dtype).kind != DTypeInfo::Kind::floating) return 0;
  return fits_float(dtype) ? kSmallestExponent<float> : kSmallestExponent<double>;
}

}  // namespace

Moments& Moments::operator+=(const Moments& other) {
  if (other.count == 0) return *this;
  if (count == 0) return *this = other;
  const auto before = static_cast<double>(count);
  count += other.count;
  const double share = static_cast<double>(other.count) / static_cast<double>(count);
  const Wide step = (Wide(other.origin) - origin) + (other.mean_distance - mean_distance);
  mean_distance += step * share;
  squared_deviations += other.squared_deviations + (step * step * share * before);
  return *this;
}

NonFinite& NonFinite::operator+=(const NonFinite& other) {
  nans += other.nans;
  infinities += other.infinities;
  return *this;
}

Distribution::Distribution(DType dtype)
    : mantissa_bits_(fits_float(dtype) ? std::numeric_limits<float>::digits - 1
                                       : std::numeric_limits<double>::digits - 1),
      exponent_(finest_exponent(dtype)) {}

std::size_t Distribution::bin_of(double value) const {
  return static_cast<std::size_t>(floor_at(value, exponent_) - first_);
}

void Distribution::cover(double low, double high) {
  if (low >= minimum_ && high <= maximum_) return;
  const Distribution before = *this;
  minimum_ = std::min(minimum_, low + 0.0);  // The sum is never -0.
  maximum_ = std::max(maximum_, high + 0.0);
  // No bin is narrower than the gap between two values, so that every edge is exact.
  if (const double largest = std::max(-minimum_, maximum_); largest > 0)
    exponent_ = std::max(exponent_, std::ilogb(largest) - mantissa_bits_);
  std::int64_t last = floor_at(maximum_, exponent_);
  first_ = floor_at(minimum_, exponent_);
  for (; last - first_ >= std::int64_t{kMostBins}; ++exponent_) {
    first_ >>= 1;
    last >>= 1;
  }
  counts_ = {};
  take_counts(before);
}

void Distribution::take_counts(const Distribution& finer) {
  const int shift =
      std::min(exponent_ - finer.exponent_, std::numeric_limits<std::int64_t>::digits);
  for (std::size_t bin = 0; bin < kMostBins; ++bin) {
    if (finer[bin] == 0) continue;
    counts_[((finer.first_ + static_cast<std::int64_t>(bin)) >> shift) - first_] += finer[bin];
  }
}

Distribution& Distribution::operator+=(const Distribution& other) {
  if (other.empty()) return *this;
  cover(other.minimum_, other.maximum_);
  take_counts(other);
  return *this;
}

}  // namespace anyweights::kernels
