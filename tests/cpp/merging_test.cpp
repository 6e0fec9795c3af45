// The views and kernels behind adapters and merges. The Python tests hold whole models to PEFT's
// and mergekit's.

#include <array>
#include <cmath>
#include <thread>

#include "anyweights/error_messages.h"
#include "kernels/product.h"
#include "support.h"
#include "views/combined.h"
#include "views/mixtures.h"
#include "views/products.h"
#include "views/survey.h"

namespace anyweights::testing {
namespace {

// Small whole numbers, so that every sum of products is exact.
Tensor small_matrix(Random& random, std::uint64_t rows, std::uint64_t columns) {
  std::vector<float> values(rows * columns);
  for (float& value : values) value = static_cast<float>(random.below(17)) - 8;
  return tensor_of("m", DType::F32, {rows, columns}, values);
}

TEST(Product, IsRightForEveryRaggedShapeOnEveryInstructionSet) {
  Random random;
  for (int trial = 0; trial < 60; ++trial) {
    const std::uint64_t rows = 1 + random.below(40);
    const std::uint64_t rank = 1 + random.below(9);
    const std::uint64_t columns = 1 + random.below(100);
    const auto left = values_of<float>(small_matrix(random, rows, rank));
    const auto right = values_of<float>(small_matrix(random, rank, columns));
    const auto base = values_of<float>(small_matrix(random, rows, columns));
    std::vector<float> expected = base;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      for (std::size_t k = 0; k < rank; ++k)
        expected[i] += left[(i / columns * rank) + k] * right[(k * columns) + (i % columns)];
    }
    for (const kernels::Isa isa : kernels::supported_isas()) {
      std::vector<float> found = base;
      kernels::Panels(right, rank)
          .add_product(left, std::as_writable_bytes(std::span(found)).data(), isa);
      EXPECT_EQ(found, expected);
    }
  }
}

TEST(MergingViews, GiveAnyPartAsTheWholeHasIt) {
  Random random;
  const auto inexact = [&](std::uint64_t rows, std::uint64_t columns) {
    return map_values(small_matrix(random, rows, columns), [](std::span<float> values) {
      for (float& value : values) value /= 7;
    });
  };
  const BytesPtr a = inexact(21, 55).data;
  const BytesPtr b = inexact(21, 55).data;
  const std::vector<TaskVector> vectors = {{b, 0.5, 0.3, 1}, {inexact(21, 55).data, -1, 0.9, 2}};
  for (const BytesPtr& view :
       {product(inexact(21, 5), inexact(5, 55), 0.3F, a), kronecker(inexact(3, 5), inexact(7, 11)),
        with_norms(a, inexact(1, 21).data, 55), with_norms(a, inexact(1, 11).data, 5),
        slerp(a, b, 0.3), with_task_vectors(a, vectors, {.elects = true, .normalizes = true}),
        with_task_vectors(a, vectors, {.drops_by_lot = true, .rescales = true})}) {
    const std::string whole = content_of(view);
    for (int trial = 0; trial < 50; ++trial) {
      const std::uint64_t offset = random.below(whole.size());
      const std::uint64_t size = random.below(whole.size() - offset + 1);
      EXPECT_EQ(read_string(*view, offset, size), whole.substr(offset, size));
    }
  }
}

TEST(Norms, HoldAcrossTheChunksOfALargeTensor) {
  Random random;
  const Tensor matrix = small_matrix(random, 1201, 1003);
  for (const bool by_rows : {true, false}) {
    const std::vector<float> twos(by_rows ? 1201 : 1003, 2);
    const auto values =
        all_floats(*with_norms(matrix.data, bytes_of<float>(twos), by_rows ? 1003 : 1));
    std::vector<double> squares(twos.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      squares[by_rows ? i / 1003 : i % 1003] += values[i] * values[i];
    EXPECT_THAT(squares, ::testing::Each(::testing::DoubleNear(4, 1e-5)));
  }
}

TEST(Survey, DoesEachChunkOnceThoughOneFailsAtFirst) {
  Survey survey(std::uint64_t{40} << 20);
  std::vector<std::atomic<int>> visits(survey.chunks());
  std::atomic<bool> has_failed = false;
  std::atomic<int> finishes = 0;
  std::atomic<int> successes = 0;
  const auto work = [&](Survey::Chunk chunk) {
    if (chunk.index == 7 && !has_failed.exchange(true)) throw misuse("the disk is busy");
    ++visits[chunk.index];
  };
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      failure_of([&] {
        survey.require(work, [&] { ++finishes; });
        ++successes;
      });
    });
  }
  threads.clear();
  EXPECT_EQ(finishes, 1);
  EXPECT_EQ(successes, 3);
  for (const std::atomic<int>& count : visits) EXPECT_EQ(count, 1);
}

TEST(MergeModels, TakesModelsThatAreInMemory) {
  const auto model_of = [](float value) {
    Checkpoint model;
    model.tensors = {tensor_of<float>("w", DType::F32, {2}, {value, 1})};
    return model;
  };
  const Checkpoint mean = merge_models({model_of(1), model_of(5)}, {}, {.weights = {3, 1}});
  EXPECT_THAT(values_of<float>(mean.at("w")), ElementsAre(2, 1));
  const Checkpoint sum =
      merge_models({model_of(2), model_of(5)}, model_of(1), {.method = "task_arithmetic"});
  EXPECT_THAT(values_of<float>(sum.at("w")), ElementsAre(6, 1));
}

TEST(Lora, HasAStrengthOnlyIfANumberFollowsItsLastColon) {
  for (const char* path : {"a", "c:d", "hf://org/a", "http://localhost:8080", "a:"})
    EXPECT_EQ(Lora::parse(path).path, path);
  EXPECT_EQ(Lora::parse("hf://org/a:-0.5").strength, -0.5);
  EXPECT_EQ(Lora::parse("a:2:1").path, "a:2");
}

}  // namespace
}  // namespace anyweights::testing
