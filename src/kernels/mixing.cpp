#include "kernels/mixing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/search.h"

namespace anyweights::kernels {
namespace {

constexpr std::size_t kRun = 512;

void sum_run(Sources sources, const double* weights, std::size_t at, std::size_t count,
             float* __restrict out) {
  std::array<double, kRun> sums;
  const float* const first = &sources[0][at];
  for (std::size_t i = 0; i < count; ++i) sums[i] = weights[0] * first[i];
  for (std::size_t source = 1; source < sources.size(); ++source) {
    const float* const values = &sources[source][at];
    const double weight = weights[source];
    for (std::size_t i = 0; i < count; ++i) sums[i] += weight * values[i];
  }
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<float>(sums[i]);
}

void sum_two(const float* __restrict a, const float* __restrict b, const double* weights,
             std::size_t count, float* __restrict out) {
  const double of_a = weights[0];
  const double of_b = weights[1];
  for (std::size_t i = 0; i < count; ++i)
    out[i] = static_cast<float>((of_a * a[i]) + (of_b * b[i]));
}

// There are as many lanes on every CPU.
template <class Term>
double sum_in_lanes(std::size_t count, const Term& term) {
  std::array<double, 32> sums{};
  const std::size_t whole = count / sums.size() * sums.size();
  for (std::size_t at = 0; at < whole; at += sums.size()) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += term(at + lane);
  }
  for (std::size_t i = whole; i < count; ++i) sums[i - whole] += term(i);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double dot_all(const float* a, const float* b, std::size_t count) {
  return sum_in_lanes(count, [=](std::size_t i) { return double{a[i]} * b[i]; });
}

double sum_magnitudes(const float* values, std::size_t count) {
  return sum_in_lanes(count, [=](std::size_t i) { return double{std::fabs(values[i])}; });
}

// The constants are those of the hash that Chris Wellons calls lowbias32.
std::uint32_t scrambled(std::uint32_t x) {
  x = (x ^ x >> 16) * 0x7FEB352DU;
  x = (x ^ x >> 15) * 0x846CA68BU;
  return x ^ x >> 16;
}

// Equal infinities, as masks have them, do not differ.
float difference(float model, float base) { return either(model == base, 0, model - base); }

void subtract(const float* __restrict model, const float* __restrict base, std::size_t count,
              float* __restrict out) {
  for (std::size_t i = 0; i < count; ++i) out[i] = difference(model[i], base[i]);
}

void sift_all(const float* __restrict model, const float* __restrict base, std::size_t count,
              const Sieve sieve, std::uint64_t first, float* __restrict out) {
  const auto low_key = static_cast<std::uint32_t>(sieve.key);
  const auto high_key = static_cast<std::uint32_t>((sieve.key >> 32) + (first >> 32));
  const std::int32_t if_drawn = sieve.lowest - 1;
  auto index = static_cast<std::uint32_t>(first);
  for (std::size_t i = 0; i < count; ++i, ++index) {
    const float delta = difference(model[i], base[i]);
    const std::int32_t magnitude = std::bit_cast<std::int32_t>(delta) & Sieve::kLargest;
    const std::uint32_t lot = scrambled(scrambled(index ^ low_key) + high_key);
    const std::int32_t least = lot < sieve.chance ? if_drawn : sieve.highest;
    out[i] = delta * either(magnitude > least, sieve.factor, 0);
  }
}

// `deltas` has a run for each model.
template <bool elects>
void tally_run(const float* __restrict base, const float* __restrict deltas, const Tally tally,
               std::size_t count, float* __restrict out) {
  std::array<float, kRun> sums{};
  std::array<float, kRun> signs;
  std::array<float, kRun> weights{};
  for (std::size_t model = 0; model < tally.weights.size(); ++model) {
    const float weight = tally.weights[model];
    for (std::size_t i = 0; i < count; ++i) {
      sums[i] += weight * deltas[(model * kRun) + i];
      if constexpr (!elects) weights[i] += weight;
    }
  }
  for (std::size_t i = 0; i < count && elects; ++i) {
    signs[i] = either(sums[i] >= 0, 1, -1);
    sums[i] = either(sums[i] == sums[i], 0, sums[i]);  // NOLINT(misc-redundant-expression): NaN.
  }
  for (std::size_t model = 0; model < tally.weights.size() && elects; ++model) {
    const float weight = tally.weights[model];
    for (std::size_t i = 0; i < count; ++i) {
      const float term = weight * deltas[(model * kRun) + i];
      const bool agrees = term * signs[i] > 0;
      sums[i] += agrees ? term : 0;
      weights[i] += agrees ? weight : 0;
    }
  }
  for (std::size_t i = 0; i < count && tally.normalizes; ++i) {
    sums[i] /= either(std::fabs(weights[i]) < 1e-8F, 1, weights[i]);
  }
  for (std::size_t i = 0; i < count; ++i) out[i] = base[i] + (sums[i] * tally.scale);
}

}  // namespace

void weighted_sum(Sources sources, std::span<const double> weights, std::span<float> out, Isa isa) {
  if (sources.size() == 2) {
    return dispatch<sum_two>(isa, sources[0].data(), sources[1].data(), weights.data(), out.size(),
                             out.data());
  }
  for (std::size_t at = 0; at < out.size(); at += kRun) {
    dispatch<sum_run>(isa, sources, weights.data(), at, std::min(kRun, out.size() - at), &out[at]);
  }
}

double dot(std::span<const float> a, std::span<const float> b, Isa isa) {
  return dispatch<dot_all>(isa, a.data(), b.data(), a.size());
}

double sum_of_magnitudes(std::span<const float> values, Isa isa) {
  return dispatch<sum_magnitudes>(isa, values.data(), values.size());
}

void count_high_bits(std::span<const float> values, std::uint32_t* bins) {
  for (const float value : values) ++bins[std::bit_cast<std::uint32_t>(value) << 1 >> 17];
}

// Those that count are gathered first, since a branch for each would often be mispredicted.
void count_low_bits(std::span<const float> values, std::uint32_t prefix, std::uint32_t* bins) {
  std::array<std::uint32_t, kRun> found;
  for (std::size_t at = 0; at < values.size(); at += kRun) {
    std::size_t count = 0;
    for (const float value : values.subspan(at, std::min(kRun, values.size() - at))) {
      const std::uint32_t low = (std::bit_cast<std::uint32_t>(value) << 1 >> 1) - prefix;
      found[count] = low;
      count += low <= 0xFFFF ? 1 : 0;
    }
    for (const std::uint32_t low : std::span(found).first(count)) ++bins[low];
  }
}

void sift(std::span<const float> model, const float* base, const Sieve& sieve, std::uint64_t first,
          float* out, Isa isa) {
  if (sieve.highest < 0) return dispatch<subtract>(isa, model.data(), base, model.size(), out);
  constexpr std::uint64_t kEra = 1U << 31;  // Within one, the high half of an index stays the same.
  for (std::size_t at = 0; at < model.size();) {
    const std::size_t count =
        std::min<std::uint64_t>(model.size() - at, kEra - ((first + at) % kEra));
    dispatch<sift_all>(isa, &model[at], base + at, count, sieve, first + at, out + at);
    at += count;
  }
}

void add_differences(std::span<const float> base, Sources models, const Tally& tally,
                     std::uint64_t first, float* out, Isa isa) {
  std::vector<float> deltas(models.size() * kRun);
  for (std::size_t at = 0; at < base.size(); at += kRun) {
    const std::size_t count = std::min(kRun, base.size() - at);
    for (std::size_t i = 0; i < models.size(); ++i) {
      sift(models[i].subspan(at, count), &base[at], tally.sieves[i], first + at, &deltas[i * kRun],
           isa);
    }
    tally.elects
        ? dispatch<tally_run<true>>(isa, &base[at], deltas.data(), tally, count, out + at)
        : dispatch<tally_run<false>>(isa, &base[at], deltas.data(), tally, count, out + at);
  }
}

}  // namespace anyweights::kernels
