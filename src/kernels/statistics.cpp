#include "kernels/statistics.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "kernels/widen.h"

namespace anyweights::kernels {
namespace {

template <class Real>
using Integer = std::conditional_t<std::is_same_v<Real, float>, std::int32_t, std::int64_t>;

// Maps the bits of a number to an integer that sorts as it does, and back. NaNs sort outermost.
// A compiler vectorizes the minimum of integers, but not that of floats.
template <class Bits>
Bits ordered(Bits bits) {
  return bits ^ ((bits >> std::numeric_limits<Bits>::digits) & std::numeric_limits<Bits>::max());
}

template <class Real>
struct Extent {
  Real low;
  Real high;
  Integer<Real> zeros;

  bool is_finite() const { return std::isfinite(low) && std::isfinite(high); }
};

template <class Real>
Extent<Real> extent_of(const Real* values, std::size_t count) {
  using Bits = Integer<Real>;
  Bits low = std::numeric_limits<Bits>::max();
  Bits high = std::numeric_limits<Bits>::min();
  Bits zeros = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Bits key = ordered(std::bit_cast<Bits>(values[i]));
    low = key < low ? key : low;
    high = key > high ? key : high;
    zeros += values[i] == 0 ? 1 : 0;
  }
  return {std::bit_cast<Real>(ordered(low)), std::bit_cast<Real>(ordered(high)), zeros};
}

template <class Real>
NonFinite non_finite_in(const Real* values, std::size_t count) {
  Integer<Real> nans = 0;
  Integer<Real> infinities = 0;
  for (std::size_t i = 0; i < count; ++i) {
    nans += std::isnan(values[i]) ? 1 : 0;
    infinities += std::fabs(values[i]) == std::numeric_limits<Real>::infinity() ? 1 : 0;
  }
  return {static_cast<std::uint64_t>(nans), static_cast<std::uint64_t>(infinities)};
}

// Loops run over whole rows of this many elements.
constexpr std::size_t kRow = 64;

struct Sums {
  double plain = 0;
  double squared = 0;
};

// Of the distances from the first value, which is near enough to the mean that little cancels.
// A fixed number of lanes fixes the order of the additions on every instruction set.
template <class Real>
Sums sums_of(const Real* values, std::size_t rows, double scale) {
  constexpr std::size_t kLanes = 32;
  const auto scaled = [scale](Real value) {
    return std::is_same_v<Real, float> ? double{value} : value * scale;
  };
  const double origin = scaled(values[0]);
  std::array<double, kLanes> plain{};
  std::array<double, kLanes> squared{};
  for (const Real* next = values; next < values + (rows * kRow); next += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const double distance = scaled(next[lane]) - origin;
      plain[lane] += distance;
      squared[lane] += distance * distance;
    }
  }
  Sums sums;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    sums.plain += plain[lane];
    sums.squared += squared[lane];
  }
  return sums;
}

template <class Real>
void find_bins(const Real* __restrict values, std::size_t count, int exponent, std::int64_t first,
               std::uint8_t* __restrict bins) {
  const auto offset = static_cast<Integer<Real>>(first);
  if (exponent <= 0 && exponent >= std::numeric_limits<Real>::min_exponent) {
    const Real factor = std::ldexp(Real{1}, -exponent);
    for (std::size_t i = 0; i < count; ++i) {
      const auto whole = static_cast<Integer<Real>>(std::floor(values[i] * factor));
      bins[i] = static_cast<std::uint8_t>(whole - offset);
    }
    return;
  }
  // Here 1 / width may be too large a number, or a product so small that it loses its sign.
  const Real width = std::ldexp(Real{1}, exponent);
  const Real one_factor = std::ldexp(Real{1}, -exponent / 2);
  const Real other_factor = std::ldexp(Real{1}, -exponent - (-exponent / 2));
  for (std::size_t i = 0; i < count; ++i) {
    const auto truncated = static_cast<Integer<Real>>(values[i] * one_factor * other_factor);
    const bool rounded_up = static_cast<Real>(truncated) * width > values[i];
    bins[i] = static_cast<std::uint8_t>(truncated - offset - (rounded_up ? 1 : 0));
  }
}

constexpr std::size_t kAtOnce = 4;
using Lanes = std::array<std::uint8_t, kRow>;

// For several ceilings from `lowest` up, the sum of min(bin, ceiling) in each lane, modulo 256.
// In this order of loops, g++ keeps the sums in registers.
std::array<Lanes, kAtOnce> sums_of_capped(const std::uint8_t* bins, std::size_t rows,
                                          std::size_t lowest) {
  const auto add = [lowest](std::uint8_t& sum, std::uint8_t bin, std::size_t step) {
    const auto ceiling = static_cast<std::uint8_t>(lowest + step);
    sum = static_cast<std::uint8_t>(sum + (bin < ceiling ? bin : ceiling));
  };
  std::array<Lanes, kAtOnce> sums;
  for (std::size_t lane = 0; lane < kRow; ++lane) {
    std::array<std::uint8_t, kAtOnce> running{};
    std::size_t row = 0;
    do {
      for (std::size_t i = 0; i < kAtOnce; ++i) add(running[i], bins[(row * kRow) + lane], i);
    } while (++row < rows);
    for (std::size_t i = 0; i < kAtOnce; ++i) sums[i][lane] = running[i];
  }
  return sums;
}

// With so few bins, a sweep over whole rows for each is faster than one increment for each value.
// The sum of min(bin, ceiling) grows from one ceiling to the next by the number of values above
// the first. In each lane that number fits a byte, so it does no harm that the sums wrap.
void count_bins(const std::uint8_t* bins, std::size_t rows, std::size_t first, std::size_t last,
                Distribution* distribution) {
  static_assert(kStatisticsBlock / kRow <= std::numeric_limits<std::uint8_t>::max());
  Lanes previous;
  previous.fill(static_cast<std::uint8_t>(rows * first));
  std::size_t at_or_above = rows * kRow;
  for (std::size_t bin = first; bin <= last;) {
    const std::array<Lanes, kAtOnce> sums = sums_of_capped(bins, rows, bin + 1);
    for (std::size_t i = 0; i < kAtOnce && bin <= last; ++i, ++bin) {
      std::uint16_t above = 0;
      for (std::size_t lane = 0; lane < kRow; ++lane)
        above += static_cast<std::uint8_t>(sums[i][lane] - previous[lane]);
      (*distribution)[bin] += std::exchange(at_or_above, above) - above;
      previous = sums[i];
    }
  }
}

// `values` has room to fill its last row.
template <class Real>
Moments moments_of(Real* values, std::size_t count, const Extent<Real>& extent, Isa isa) {
  const std::size_t rows = (count + kRow - 1) / kRow;
  std::fill(values + count, values + (rows * kRow), values[0]);
  // The squares of doubles would overflow or vanish, unless they were brought near 1.
  const int exponent = std::is_same_v<Real, float>
                           ? 0
                           : std::max(std::ilogb(std::max(-extent.low, extent.high)),
                                      std::numeric_limits<double>::min_exponent);
  const double scale = std::ldexp(1.0, -exponent);
  const Sums sums = dispatch<sums_of<Real>>(isa, values, rows, scale);
  const double distance = sums.plain / static_cast<double>(count);
  const double deviations = std::max(0.0, sums.squared - (distance * sums.plain));
  return {count, values[0], Wide(distance, exponent), Wide(deviations, 2 * exponent)};
}

template <class Real>
void add_block(Summary& summary, Real* values, std::size_t count, Isa isa) {
  Extent<Real> extent = dispatch<extent_of<Real>>(isa, values, count);
  if (!extent.is_finite()) {
    summary.non_finite += dispatch<non_finite_in<Real>>(isa, values, count);
    count =
        std::remove_if(values, values + count, [](Real x) { return !std::isfinite(x); }) - values;
    if (count == 0) return;
    extent = dispatch<extent_of<Real>>(isa, values, count);
  }
  summary.zeros += extent.zeros;
  Distribution& distribution = summary.distribution;
  distribution.cover(extent.low, extent.high);
  if (extent.low == extent.high) {
    distribution[distribution.bin_of(extent.low)] += count;
    summary.blocks.push_back({count, extent.low});
    return;
  }
  summary.blocks.push_back(moments_of(values, count, extent, isa));

  alignas(64) std::array<std::uint8_t, kStatisticsBlock> bins;
  const std::size_t rows = (count + kRow - 1) / kRow;
  dispatch<find_bins<Real>>(isa, values, count, distribution.exponent(), distribution.first(),
                            bins.data());
  std::fill(bins.data() + count, bins.data() + (rows * kRow), Distribution::kMostBins);
  dispatch<count_bins>(isa, bins.data(), rows, distribution.bin_of(extent.low),
                       distribution.bin_of(extent.high), &distribution);
}

// Calls `work(values, count)` for each block, as floats if they are exact, or else as doubles.
template <class Work>
void for_each_block(Elements values, std::size_t count, Isa isa, const Work& work) {
  const auto run = [&]<class Real>(Real /*type*/) {
    alignas(64) std::array<Real, kStatisticsBlock> block;
    for (std::size_t done = 0; done < count; done += block.size()) {
      const std::size_t size = std::min(block.size(), count - done);
      widen(values.dtype, values.after(done).data, std::span(block).first(size), isa);
      work(block.data(), size);
    }
  };
  fits_float(values.dtype) ? run(float{}) : run(double{});
}

}  // namespace

Summary summarize(Elements values, std::size_t count, Isa isa) {
  Summary summary{Distribution(values.dtype)};
  for_each_block(values, count, isa,
                 [&](auto* block, std::size_t size) { add_block(summary, block, size, isa); });
  return summary;
}

NonFinite count_non_finite(Elements values, std::size_t count, Isa isa) {
  NonFinite total;
  for_each_block(values, count, isa, [&]<class Real>(Real* block, std::size_t size) {
    total += dispatch<non_finite_in<Real>>(isa, block, size);
  });
  return total;
}

}  // namespace anyweights::kernels
