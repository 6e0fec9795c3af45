#pragma once

#include <algorithm>
#include <cmath>
#include <compare>

namespace anyweights::kernels {

/// A number with a double's precision and a far wider range, so that the square of any double
/// neither overflows nor vanishes. `long double` would give other results on each kind of CPU, and
/// is a plain double on Apple's.
class Wide {
 public:
  constexpr Wide() = default;
  Wide(double value) : Wide(value, 0) {}  // NOLINT(*-explicit-*): it stands in for a double.

  /// `value` times two to the power of `exponent`.
  Wide(double value, int exponent) : value_(value), exponent_(exponent) {
    const double size = std::fabs(value);
    if (size >= 1 / kLargestKept && size <= kLargestKept) return;
    if (size == 0 || !std::isfinite(size)) {
      exponent_ = 0;
      return;
    }
    int shift = 0;
    value_ = std::frexp(value, &shift);
    exponent_ += shift;
  }

  explicit operator double() const { return scaled_to(0); }

  friend Wide operator+(Wide a, Wide b) {
    if (a.exponent_ == b.exponent_) return {a.value_ + b.value_, a.exponent_};
    if (a.value_ == 0 || !std::isfinite(b.value_)) return b;
    if (b.value_ == 0 || !std::isfinite(a.value_)) return a;
    const int exponent = std::max(a.exponent_, b.exponent_);
    return {a.scaled_to(exponent) + b.scaled_to(exponent), exponent};
  }
  friend Wide operator-(Wide a, Wide b) { return a + Wide(-b.value_, b.exponent_); }
  friend Wide operator*(Wide a, Wide b) { return {a.value_ * b.value_, a.exponent_ + b.exponent_}; }
  friend Wide operator/(Wide a, Wide b) { return {a.value_ / b.value_, a.exponent_ - b.exponent_}; }
  Wide& operator+=(Wide other) { return *this = *this + other; }

  friend std::partial_ordering operator<=>(Wide a, Wide b) {
    return a.exponent_ == b.exponent_ ? a.value_ <=> b.value_ : (a - b).value_ <=> 0.0;
  }
  friend bool operator==(Wide a, Wide b) { return std::is_eq(a <=> b); }

  friend Wide abs(Wide a) { return {std::fabs(a.value_), a.exponent_}; }
  friend Wide sqrt(Wide a) {
    const int half = a.exponent_ / 2;
    return {std::sqrt(a.scaled_to(2 * half)), half};
  }

 private:
  // The product of two values up to this size is a double. Ordinary numbers keep an exponent of 0.
  static constexpr double kLargestKept = 0x1p400;

  double scaled_to(int exponent) const { return std::ldexp(value_, exponent_ - exponent); }

  double value_ = 0;
  int exponent_ = 0;
};

}  // namespace anyweights::kernels
