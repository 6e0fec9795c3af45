// The Python tests hold the values of block types to ggml's.

#include "kernels/quantize.h"

#include <cmath>

#include "support.h"

namespace anyweights::testing {
namespace {

std::vector<DType> makeable_types() {
  std::vector<DType> types;
  for (const DTypeInfo& type : all_dtypes()) {
    if (kernels::quantizable_range(type.dtype) > 0) types.push_back(type.dtype);
  }
  return types;
}

// Each run of 32 has a magnitude of its own, from denormal to thousands.
std::vector<float> weights_of_all_sizes(std::size_t count) {
  Random random;
  std::vector<float> weights;
  int exponent = 0;
  while (weights.size() < count) {
    if (weights.size() % 32 == 0) exponent = static_cast<int>(random.below(150)) - 148;
    weights.push_back(std::ldexp(static_cast<float>(random.below(2001)) - 1000, exponent));
  }
  return weights;
}

TEST(Quantize, GivesTheSameFiniteBlocksOnEveryInstructionSet) {
  const std::vector<float> weights = weights_of_all_sizes(256 * 37);
  std::vector<float> importance;
  for (Random random; importance.size() < weights.size();) {
    importance.push_back(std::ldexp(1.0F, -static_cast<int>(random.below(30))));
  }
  for (const DType dtype : makeable_types()) {
    for (const float* factors :
         {std::as_const(importance).data(), static_cast<const float*>(nullptr)}) {
      const auto blocks_on = [&](kernels::Isa isa) {
        std::vector<std::byte> blocks(byte_count(dtype, {weights.size()}).value_or(0));
        kernels::quantize(dtype, weights, factors, blocks.data(), isa);
        return blocks;
      };
      const std::vector<std::byte> expected = blocks_on(kernels::Isa::baseline);
      for (const kernels::Isa isa : kernels::supported_isas()) {
        EXPECT_TRUE(blocks_on(isa) == expected) << info(dtype).name;
      }
      std::vector<float> decoded(weights.size());
      kernels::dequantize(dtype, expected.data(), decoded);
      EXPECT_LT(kernels::largest_magnitude(decoded), 4000) << info(dtype).name;
    }
  }
}

TEST(Quantize, AnyRangeOfATensorIsThatOfTheWhole) {
  const Tensor floats = tensor_of("w", DType::F32, {3, 5, 512}, weights_of_all_sizes(3 * 5 * 512));
  std::vector<float> importance(3 * 512);
  for (std::size_t i = 0; i < importance.size(); ++i) importance[i] = static_cast<float>(i % 7);
  Random random;
  for (const DType dtype : makeable_types()) {
    const Tensor blocks = quantize(floats, dtype, importance);
    for (const BytesPtr& data : {blocks.data, cast(blocks, DType::F32).data}) {
      const std::string whole = content_of(data);
      for (int trial = 0; trial < 5; ++trial) {
        const std::uint64_t at = random.below(whole.size());
        const std::uint64_t size = random.below(whole.size() - at);
        EXPECT_TRUE(read_string(*data, at, size) == whole.substr(at, size)) << info(dtype).name;
      }
    }
  }
}

TEST(Quantize, RefusesWhatDoesNotFit) {
  const Tensor floats = tensor_of("w", DType::F32, {2, 32}, std::vector<float>(64, 1e30F));
  EXPECT_THAT(failure_of([&] { quantize(floats, DType::Q4_K); }), HasSubstr("[2, 32]"));
  EXPECT_THAT(failure_of([&] { quantize(floats, DType::Q4_0, {1, 2}); }), HasSubstr("importance"));
  EXPECT_THAT(failure_of([&] { content_of(quantize(floats, DType::Q4_0).data); }),
              HasSubstr("1e+30"));
}

}  // namespace
}  // namespace anyweights::testing
