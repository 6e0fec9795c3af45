#include "kernels/feedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace anyweights::kernels {
namespace {

// Correlations from a few thousand tokens are noisy, and other text has others. So each input is
// taken to have this much more variance of its own, and some of that of the typical input.
constexpr float kDamping = 0.2F;
constexpr float kFloor = 0.02F;

std::vector<std::uint8_t> order_of(std::span<const float> variances) {
  std::vector<std::uint8_t> order(variances.size());
  std::iota(order.begin(), order.end(), 0);
  // The sum of each column's run of each size, and the place of that run, to break ties.
  using Key = std::array<std::pair<float, std::size_t>, 4>;
  std::vector<Key> keys(order.size());
  std::size_t level = 0;
  for (const std::size_t size : {32, 16, 8, 1}) {
    for (std::size_t start = 0; start < keys.size(); start += size) {
      const auto run = variances.subspan(start, size);
      const float sum = std::accumulate(run.begin(), run.end(), 0.0F);
      for (std::size_t i = start; i < start + size; ++i) keys[i][level] = {-sum, start};
    }
    ++level;
  }
  std::ranges::sort(order, {}, [&](std::uint8_t column) -> const Key& { return keys[column]; });
  return order;
}

// `lower` has a row for each step, and `pivots` the diagonal of a symmetric matrix. They become
// the factors of U' D U, where U has ones on its diagonal. Returns whether all of D is positive.
bool factor(float* __restrict lower, float* __restrict pivots, std::size_t size) {
  std::array<float, kSpan> row;
  for (std::size_t last = size; last-- > 0;) {
    if (!(pivots[last] > kDamping / 4)) return false;
    float* own = lower + triangle(last);
    std::copy_n(own, last, row.begin());
    for (std::size_t i = 0; i < last; ++i) own[i] /= pivots[last];
    for (std::size_t j = 0; j < last; ++j) {
      const float share = own[j];
      float* other = lower + triangle(j);
      pivots[j] -= share * row[j];
      for (std::size_t i = 0; i < j; ++i) other[i] -= share * row[i];
    }
  }
  return true;
}

// From shares of the errors of the weights to shares of the residuals: 1 less the inverse of U.
void invert(float* __restrict lower, std::size_t size) {
  std::array<float, kSpan> row;
  for (std::size_t j = 0; j < size; ++j) {
    float* own = lower + triangle(j);
    std::copy_n(own, j, row.begin());
    for (std::size_t k = 0; k < j; ++k) {
      const float* other = lower + triangle(k);
      for (std::size_t i = 0; i < k; ++i) row[i] -= own[k] * other[i];
    }
    std::copy_n(row.begin(), j, own);
  }
}

template <class Vector>
void add_rows(Lanes* sum, const float* shares, const Lanes* rows, std::size_t count) {
  constexpr std::size_t kAcross = std::min<std::size_t>(8, sizeof(Lanes) / sizeof(Vector));
  auto* const out = reinterpret_cast<std::byte*>(sum);
  for (std::size_t first = 0; first < sizeof(Lanes) / sizeof(Vector); first += kAcross) {
    std::array<Vector, kAcross> sums;
#pragma GCC unroll 8
    for (std::size_t k = 0; k < kAcross; ++k) sums[k] = load<Vector>(out, first + k);
    for (std::size_t i = 0; i < count; ++i) {
      const auto* row = reinterpret_cast<const std::byte*>(&rows[i]);
#pragma GCC unroll 8
      for (std::size_t k = 0; k < kAcross; ++k) sums[k] += load<Vector>(row, first + k) * shares[i];
    }
#pragma GCC unroll 8
    for (std::size_t k = 0; k < kAcross; ++k) store(out, first + k, sums[k]);
  }
}

}  // namespace

std::optional<Feedback> Feedback::of(std::span<const float> variances,
                                     std::span<const float> correlations, Isa isa) {
  const std::size_t size = variances.size();
  if (!std::ranges::all_of(variances, [](float x) { return x > 0 && x <= 1; })) return std::nullopt;
  Feedback feedback{order_of(variances), std::vector<float>(triangle(size)),
                    std::vector<float>(size), std::vector<float>(size)};
  const std::vector<std::uint8_t>& order = feedback.order;
  std::vector<float> sorted(variances.begin(), variances.end());
  std::ranges::sort(sorted);
  // By step. The factors are those of inputs that are scaled by 1 over `spreads`.
  std::vector<float> spreads(size);
  std::vector<float> kept(size);
  std::vector<float> pivots(size, 1 + kDamping);
  for (std::size_t j = 0; j < size; ++j) {
    spreads[j] = std::sqrt(variances[order[j]] + (kFloor * sorted[size / 2]));
    kept[j] = std::sqrt(variances[order[j]]) / spreads[j];
    for (std::size_t i = 0; i < j; ++i) {
      const auto [low, high] = std::minmax(order[i], order[j]);
      feedback.shares[triangle(j) + i] = correlations[triangle(high) + low] * kept[i] * kept[j];
    }
  }
  if (!dispatch<factor>(isa, feedback.shares.data(), pivots.data(), size)) return std::nullopt;
  for (std::size_t j = 0; j < size; ++j) {
    float in_run = pivots[j];
    for (std::size_t k = j + 1; k % kRun != 0; ++k)
      in_run += feedback.shares_of(k)[j] * feedback.shares_of(k)[j] * pivots[k];
    feedback.importance[order[j]] = pivots[j] * spreads[j] * spreads[j];
    feedback.importance_in_run[order[j]] = in_run * spreads[j] * spreads[j];
  }
  dispatch<invert>(isa, feedback.shares.data(), size);
  for (std::size_t j = 0; j < size; ++j) {
    for (std::size_t i = 0; i < j; ++i) feedback.shares[triangle(j) + i] *= spreads[i] / spreads[j];
  }
  return feedback;
}

void add_shares(Lanes& sum, const float* shares, const Lanes* rows, std::size_t count,
                [[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return with_avx512<add_rows<Floats16>>(&sum, shares, rows, count);
  if (isa == Isa::avx2) return with_avx2<add_rows<Floats8>>(&sum, shares, rows, count);
#endif
  with_baseline<add_rows<Floats4>>(&sum, shares, rows, count);
}

void Strip::catch_up(const Feedback& feedback, std::size_t first, std::size_t count, Isa isa) {
  constexpr std::size_t kInCache = 64;
  for (std::size_t from = 0; from < first; from += kInCache) {
    for (std::size_t step = first; step < first + count; ++step) {
      add_shares(targets[feedback.order[step]], feedback.shares_of(step) + from, &residuals[from],
                 std::min(kInCache, first - from), isa);
    }
  }
}

}  // namespace anyweights::kernels
