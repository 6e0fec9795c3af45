#include "kernels/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include "anyweights/check.h"
#include "check/in_order.h"
#include "check/numbers.h"
#include "kernels/widen.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

struct Tally {
  kernels::Distribution distribution;
  kernels::Moments moments{};
  kernels::NonFinite non_finite{};
  std::uint64_t zeros = 0;

  Tally& operator+=(const kernels::Summary& part) {
    distribution += part.distribution;
    for (const kernels::Moments& block : part.blocks) moments += block;
    non_finite += part.non_finite;
    zeros += part.zeros;
    return *this;
  }
};

Statistics conclude(const Tally& tally) {
  const auto& [distribution, moments, non_finite, zeros] = tally;
  Statistics result{.count = moments.count + non_finite.nans + non_finite.infinities,
                    .zeros = zeros,
                    .nans = non_finite.nans,
                    .infinities = non_finite.infinities};
  if (distribution.empty()) return result;
  result.minimum = distribution.minimum();
  result.maximum = distribution.maximum();
  result.mean = moments.mean();
  result.deviation =
      static_cast<double>(sqrt(moments.squared_deviations / static_cast<double>(moments.count)));
  Histogram& histogram = result.histogram;
  histogram.width = std::ldexp(1.0, distribution.exponent());
  // Only below the most negative doubles is there no edge.
  histogram.start = std::max(static_cast<double>(distribution.first()) * histogram.width,
                             std::numeric_limits<double>::lowest());
  histogram.counts.resize(distribution.bin_of(result.maximum) + 1);
  for (std::size_t bin = 0; bin < histogram.counts.size(); ++bin)
    histogram.counts[bin] = distribution[bin];
  return result;
}

}  // namespace

std::vector<std::optional<Statistics>> statistics(std::span<const Tensor> tensors,
                                                  const Execution& execution) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::vector<std::pair<std::size_t, Tensor>> described;
  std::vector<Job> jobs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] != i) continue;
    Tensor tensor = decoded(tensors[i]);
    const Numbers numbers(tensor);
    if (tensor.data->absence() != nullptr || !kernels::is_widenable(numbers.dtype())) continue;
    jobs.push_back({numbers.count(), tensor.data->traits(), info(numbers.dtype()).block_bytes});
    described.emplace_back(i, std::move(tensor));
  }

  std::vector<std::optional<Statistics>> results(tensors.size());
  std::map<std::size_t, InOrder<Tally, kernels::Summary>> running;
  std::mutex mutex;
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    const auto& [index, tensor] = described[piece.job];
    const Numbers numbers(tensor);
    kernels::Summary part = kernels::summarize(
        numbers.read(piece, scratch.take(numbers.bytes_for(piece.size))), piece.size);
    const std::scoped_lock lock(mutex);
    const auto job =
        running.try_emplace(piece.job, Tally{kernels::Distribution(numbers.dtype())}).first;
    job->second.add(piece, std::move(part));
    if (job->second.reached() < numbers.count()) return;
    results[index] = conclude(job->second.total());
    running.erase(job);
  });
  for (const auto& entry : described)
    reading_tensor(entry.second.name, [&] { entry.second.data->verify(); });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] != i) results[i] = results[ties[i]];
  }
  return results;
}

}  // namespace anyweights
