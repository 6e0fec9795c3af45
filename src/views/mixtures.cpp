#include "views/mixtures.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <mutex>

#include "kernels/mixing.h"
#include "views/combined.h"
#include "views/survey.h"

namespace anyweights {
namespace {

using kernels::Sieve;

std::uint64_t floats_in(const BytesPtr& bytes) { return bytes->size() / sizeof(float); }

// A few sums over a tensor. They are added chunk by chunk in order, so that the result does not
// depend on the threads.
template <std::size_t size>
class Sums {
 public:
  using Values = std::array<double, size>;

  explicit Sums(std::uint64_t elements) : survey_(elements), by_chunk_(survey_.chunks()) {}

  template <class Add>
  const Values& over(std::span<const BytesPtr> floats, const Add& add) {
    const auto measure = [&](Survey::Chunk chunk) {
      Values own{};
      for_each_run(floats, chunk.first, chunk.count, [&](std::uint64_t first, FloatRuns runs) {
        for (std::size_t at = 0; at < runs[0].size(); at += kRun) {
          const std::size_t count = std::min(kRun, runs[0].size() - at);
          add(first + at, runs[0].subspan(at, count), runs[1].subspan(at, count), own);
        }
      });
      by_chunk_[chunk.index] = own;
    };
    survey_.require(measure, [&] {
      for (const Values& own : by_chunk_) {
        for (std::size_t i = 0; i < size; ++i) totals_.at(i) += own.at(i);
      }
    });
    return totals_;
  }

  static constexpr std::size_t kRun = 2048;

 private:
  Survey survey_;
  std::vector<Values> by_chunk_;
  Values totals_{};
};

std::array<double, 2> weights_on_arc(double aa, double ab, double bb, double t) {
  constexpr double kNearlyParallel = 0.9995;
  const auto length = [](double square) { return square > 1e-16 ? std::sqrt(square) : 1; };
  const double cosine = ab / length(aa) / length(bb);
  if (std::isnan(cosine) || std::fabs(cosine) > kNearlyParallel) return {1 - t, t};
  // Rounded, so that the last bits of one machine's sine seldom matter. g++ 12 would drop a cast to
  // float and back.
  const double angle = std::acos(cosine);
  const auto weight = [&](double share) {
    return std::round(std::sin(share * angle) / std::sin(angle) * 0x1p26) * 0x1p-26;
  };
  return {weight(1 - t), weight(t)};
}

std::uint32_t chance_of(double share) {
  return static_cast<std::uint32_t>(std::min(share * 0x1p32, 0x1p32 - 1));
}

// Works out the sieve of one task vector. In the place of a sort, the threshold of TIES comes from
// two histograms: of the high bits of the magnitudes, and then of the low bits in one bin.
class Sifter {
 public:
  Sifter(const BytesPtr& base, const TaskVector& vector, const TaskRules& rules)
      : both_{vector.model, base},
        vector_(vector),
        rules_(rules),
        wanted_(std::max<std::uint64_t>(
            1, static_cast<std::uint64_t>(vector.density * static_cast<double>(floats_in(base))))),
        high_(floats_in(base)),
        low_(floats_in(base)),
        magnitudes_(floats_in(base)) {}

  Sieve sieve() {
    if (vector_.density >= 1) return {};
    Sieve sieve{Sieve::kLargest, 0, chance_of(vector_.density), vector_.key};
    if (!rules_.drops_by_lot && vector_.density > 0) {
      find_digit(high_, kLowBits, 0, high_digit_);
      find_digit(low_, 0, high_digit_.bits, low_digit_);
      sieve.lowest = sieve.highest = static_cast<std::int32_t>(low_digit_.bits);
      sieve.chance = chance_of(low_digit_.share);
      if (low_digit_.share == 1) --sieve.highest;
    }
    if (rules_.rescales) sieve.factor = factor_for(sieve);
    return sieve;
  }

 private:
  static constexpr unsigned kLowBits = 16;
  static constexpr std::size_t kRun = Sums<2>::kRun;

  struct Digit {
    std::uint32_t bits = 0;
    double share = 1;  // Of the magnitudes that start with these bits, how many are kept.
  };

  std::vector<std::uint32_t> histogram_of(Survey::Chunk chunk, unsigned shift,
                                          std::uint32_t prefix) const {
    std::vector<std::uint32_t> bins(std::size_t{1} << kLowBits);
    std::array<float, kRun> deltas;
    for_each_run(both_, chunk.first, chunk.count, [&](std::uint64_t, FloatRuns runs) {
      for (std::size_t at = 0; at < runs[0].size(); at += kRun) {
        const std::size_t count = std::min(kRun, runs[0].size() - at);
        kernels::sift(runs[0].subspan(at, count), &runs[1][at], {}, 0, deltas.data());
        const auto run = std::span(deltas).first(count);
        shift == 0 ? kernels::count_low_bits(run, prefix, bins.data())
                   : kernels::count_high_bits(run, bins.data());
      }
    });
    return bins;
  }

  void find_digit(Survey& survey, unsigned shift, std::uint32_t prefix, Digit& found) {
    const auto count = [&](Survey::Chunk chunk) {
      const std::vector<std::uint32_t> own = histogram_of(chunk, shift, prefix);
      const std::scoped_lock lock(mutex_);
      bins_.resize(own.size());
      std::ranges::transform(own, bins_, bins_.begin(), std::plus());
    };
    survey.require(count, [&] {
      const std::vector<std::uint64_t> bins = std::exchange(bins_, {});
      auto bin = static_cast<std::uint32_t>(bins.size() - 1);
      for (; bin > 0 && bins[bin] < wanted_; --bin) wanted_ -= bins[bin];
      found = {prefix | bin << shift,
               static_cast<double>(wanted_) / static_cast<double>(std::max(bins[bin], wanted_))};
    });
  }

  float factor_for(const Sieve& sieve) {
    const auto [before, after] =
        magnitudes_.over(both_, [&](std::uint64_t first, auto model, auto base, auto& sums) {
          std::array<float, kRun> deltas;
          for (const std::size_t i : {0U, 1U}) {
            kernels::sift(model, base.data(), i == 0 ? Sieve() : sieve, first, deltas.data());
            sums.at(i) += kernels::sum_of_magnitudes({deltas.data(), model.size()});
          }
        });
    constexpr double kTiny = 1e-7;
    return before < kTiny || after < kTiny ? 1 : static_cast<float>(before / after);
  }

  std::array<BytesPtr, 2> both_;
  TaskVector vector_;
  TaskRules rules_;
  std::uint64_t wanted_;  // Among those that start with the digits found so far.
  Survey high_;
  Survey low_;
  Digit high_digit_;
  Digit low_digit_;
  std::mutex mutex_;
  std::vector<std::uint64_t> bins_;
  Sums<2> magnitudes_;
};

}  // namespace

BytesPtr weighted_sum(const std::vector<BytesPtr>& sources, const std::vector<double>& weights) {
  // A source with a weight of 0 is skipped, so that its infinities make no NaN. If all weights are
  // 0, the last source stays.
  std::vector<BytesPtr> counted;
  std::vector<double> factors;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (weights[i] == 0 && (i + 1 < sources.size() || !counted.empty())) continue;
    counted.push_back(sources[i]);
    factors.push_back(weights[i]);
  }
  return combined(counted, [factors](std::uint64_t, FloatRuns runs, std::span<float> out) {
    kernels::weighted_sum(runs, factors, out);
  });
}

BytesPtr slerp(const BytesPtr& a, const BytesPtr& b, double t) {
  const std::vector<BytesPtr> both = {a, b};
  if (t == 0 || t == 1) return weighted_sum(both, {1 - t, t});
  const auto sums = std::make_shared<Sums<3>>(floats_in(a));
  return combined(both, [both, sums, t](std::uint64_t, FloatRuns runs, std::span<float> out) {
    const auto [aa, ab, bb] = sums->over(both, [](std::uint64_t, auto x, auto y, auto& own) {
      own[0] += kernels::dot(x, x);
      own[1] += kernels::dot(x, y);
      own[2] += kernels::dot(y, y);
    });
    kernels::weighted_sum(runs, weights_on_arc(aa, ab, bb, t), out);
  });
}

BytesPtr with_task_vectors(const BytesPtr& base, const std::vector<TaskVector>& vectors,
                           const TaskRules& rules) {
  const auto sifters = std::make_shared<std::deque<Sifter>>();
  std::vector<BytesPtr> sources = {base};
  std::vector<float> weights;
  for (const TaskVector& vector : vectors) {
    sifters->emplace_back(base, vector, rules);
    sources.push_back(vector.model);
    weights.push_back(static_cast<float>(vector.weight));
  }
  return combined(sources, [=](std::uint64_t first, FloatRuns runs, std::span<float> out) {
    std::vector<Sieve> sieves;
    for (Sifter& sifter : *sifters) sieves.push_back(sifter.sieve());
    const kernels::Tally tally{weights, sieves, rules.elects, rules.normalizes,
                               static_cast<float>(rules.scale)};
    kernels::add_differences(runs[0], runs.subspan(1), tally, first, out.data());
  });
}

}  // namespace anyweights
