// The Python tests hold the values themselves to NumPy's. These also run under the sanitizers.

#include "kernels/statistics.h"

#include <numeric>

#include "kernels/widen.h"
#include "support.h"

namespace anyweights::testing {
namespace {

auto parts_of(const kernels::Summary& summary) {
  std::vector<kernels::Wide> parts = {summary.distribution.minimum(),
                                      summary.distribution.maximum()};
  for (const auto& [count, origin, mean_distance, squared_deviations] : summary.blocks)
    parts.insert(parts.end(), {origin, mean_distance, squared_deviations});
  std::vector<std::uint64_t> counts = {summary.non_finite.nans, summary.non_finite.infinities};
  for (std::size_t bin = 0; bin < kernels::Distribution::kMostBins; ++bin)
    counts.push_back(summary.distribution[bin]);
  return std::pair(parts, counts);
}

TEST(Statistics, EveryInstructionSetCountsEachValueOnceAndGivesTheSameBits) {
  constexpr std::size_t kCount = 10'002;
  const std::string bits = Random().bytes(kCount * sizeof(double));
  for (const DTypeInfo& type : all_dtypes()) {
    if (!kernels::is_widenable(type.dtype)) continue;
    const kernels::Elements values{type.dtype, std::as_bytes(std::span(bits)).data()};
    const auto expected = parts_of(kernels::summarize(values, kCount, kernels::Isa::baseline));
    EXPECT_EQ(std::reduce(expected.second.begin(), expected.second.end()), kCount) << type.name;
    for (const kernels::Isa isa : kernels::supported_isas())
      EXPECT_EQ(parts_of(kernels::summarize(values, kCount, isa)), expected) << type.name;
  }
}

TEST(Statistics, PiecesOfOneTensorMergeAcrossThreads) {
  std::vector<std::int32_t> ramp(1 << 20);
  std::iota(ramp.begin(), ramp.end(), -(1 << 19));
  const Tensor tensor = tensor_of("ramp", DType::I32, {ramp.size()}, ramp);
  const Statistics found = statistics({&tensor, 1}, {.threads = 4}).at(0).value_or(Statistics{});
  EXPECT_EQ(found.zeros, 1);
  EXPECT_DOUBLE_EQ(found.mean, -0.5);
  EXPECT_EQ(found.histogram.start, ramp.front());
  EXPECT_EQ(found.histogram.counts, std::vector<std::uint64_t>(32, ramp.size() / 32));
}

TEST(Suggestions, AMissingTensorSuggestsTheNearest) {
  Checkpoint model;
  for (const char* name : {"fc1.weight", "fc2.weight"})
    model.tensors.push_back(tensor_of<float>(name, DType::F32, {1}, {0}));
  try {
    model.at("fc2.wieght");
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.hint(), "did you mean 'fc2.weight'?");
  }
}

}  // namespace
}  // namespace anyweights::testing
