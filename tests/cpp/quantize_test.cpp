// The Python tests hold the values of block types to ggml's.

#include "kernels/quantize.h"

#include <cmath>
#include <numeric>

#include "kernels/codebook_recipes.h"
#include "kernels/feedback.h"
#include "kernels/iq4_levels.h"
#include "kernels/transpose.h"
#include "support.h"
#include "views/fed_blocks.h"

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

float uniform(Random& random) { return static_cast<float>(random.below(10001)) / 10000; }

// A run of random values and weights in each lane.
struct RandomRuns {
  RandomRuns(const kernels::Codebook& codebook, Random& random) : book(codebook) {
    const float gap = book.levels[1] - book.levels[0];
    for (std::size_t i = 0; i < 8 * kernels::kLanes; ++i) {
      values[i % 8][i / 8] =
          book.levels[0] + (gap * (((book.run == 8 ? 3.0F : 8.0F) * uniform(random)) - 0.5F));
      weights[i % 8][i / 8] = (20 + (400 * uniform(random))) / (gap * gap);
    }
  }

  // As `Shortlists` takes them.
  std::array<kernels::Lanes, 4> roots() const {
    std::array<kernels::Lanes, 4> roots;
    for (std::size_t lane = 0; lane < kernels::kLanes; ++lane) {
      float sum = 0;
      for (std::size_t i = 0; i < roots.size(); ++i)
        sum += roots[i][lane] = std::sqrt(weights[i][lane]);
      for (kernels::Lanes& row : roots) row[lane] /= sum;
    }
    return roots;
  }

  // Of each entry.
  std::vector<double> errors_in(std::size_t lane) const {
    std::vector<double> errors(book.entries.size());
    for (std::size_t i = 0; i < errors.size() * book.run; ++i) {
      const std::size_t place = i % book.run;
      errors[i / book.run] +=
          weights[place][lane] * std::pow(values[place][lane] - book.at(i / book.run, place), 2);
    }
    return errors;
  }

  const kernels::Codebook& book;
  std::array<kernels::Lanes, 8> values;
  std::array<kernels::Lanes, 8> weights;
};

TEST(Quantize, FindsTheNearestEntryOfEachCodebook) {
  Random random;
  for (const DType dtype : makeable_types()) {
    const kernels::BookRecipe* recipe = kernels::book_recipe_for(dtype);
    if (recipe == nullptr) continue;
    const kernels::EntryFinder& finder = recipe->finders().exact;
    const RandomRuns runs(*recipe->book, random);
    kernels::LaneWords found;
    finder.find(runs.values.data(), runs.weights.data(), found, kernels::best_isa());
    for (std::size_t lane = 0; lane < kernels::kLanes; ++lane) {
      const std::vector<double> errors = runs.errors_in(lane);
      const unsigned index = finder.index_of(found[lane]);
      EXPECT_EQ(runs.book.entries[index], found[lane]);
      // The error of each weight is rounded to a whole number.
      EXPECT_LE(errors[index], std::ranges::min(errors) + 8) << info(dtype).name;
    }
  }
}

TEST(Quantize, ShortlistsAddLittleToTheLeastError) {
  Random random;
  for (const DType dtype : {DType::IQ3_XXS, DType::IQ3_S}) {
    const kernels::BookRecipe& recipe = *kernels::book_recipe_for(dtype);
    const kernels::Shortlists lists(*recipe.book, recipe.finders().exact);
    double error = 0;
    double least = 0;
    for (int trial = 0; trial < 8; ++trial) {
      const RandomRuns runs(*recipe.book, random);
      kernels::LaneWords found;
      lists.find(runs.values.data(), runs.roots().data(), found, kernels::best_isa());
      for (std::size_t lane = 0; lane < kernels::kLanes; ++lane) {
        const std::vector<double> errors = runs.errors_in(lane);
        const unsigned index = recipe.finders().exact.index_of(found[lane]);
        EXPECT_EQ(runs.book.entries[index], found[lane]);
        error += errors[index];
        least += std::ranges::min(errors);
      }
    }
    EXPECT_LT(error, 1.05 * least) << info(dtype).name;
  }
}

// Far values reach the ends of its fixed point.
TEST(Quantize, ShortlistsGiveTheSameEntriesOnEveryInstructionSet) {
  Random random;
  const kernels::BookRecipe& recipe = *kernels::book_recipe_for(DType::IQ3_S);
  for (const float stretch : {1.0F, -1.0F, 2.2F, -2.2F, 600.0F, -600.0F}) {
    RandomRuns runs(*recipe.book, random);
    for (float& value : runs.values[1]) value *= stretch;
    for (float& weight : runs.weights[1]) weight *= stretch * stretch * stretch * stretch;
    kernels::LaneWords expected;
    recipe.finders().find(runs.values.data(), runs.roots().data(), expected,
                          kernels::Isa::baseline);
    for (const kernels::Isa isa : kernels::supported_isas()) {
      kernels::LaneWords found;
      recipe.finders().find(runs.values.data(), runs.roots().data(), found, isa);
      EXPECT_EQ(found, expected) << stretch;
    }
  }
}

// The quarters from -256 to 256 include each point midway between two levels.
TEST(Quantize, LooksUpTheNearestLevelOfIq4OnEveryInstructionSet) {
  constexpr std::size_t kLanes = kernels::kLanes;
  kernels::Tile::Data::Rows values;
  kernels::Tile::Data::Rows levels;
  for (std::size_t i = 0; i < values.size() * kLanes; ++i)
    values[i / kLanes][i % kLanes] = (static_cast<float>(i) / 4) - 256;
  for (const float factor : {1.0F, -1.0F, 1 + 0x1p-23F, 0.37F, 0.0F, 0x1p40F}) {
    kernels::Lanes factors;
    factors.fill(factor);
    for (const kernels::Isa isa : kernels::supported_isas()) {
      kernels::round_to_iq4(values, factors, levels, isa);
      for (std::size_t i = 0; i < values.size() * kLanes; ++i) {
        const float value = values[i / kLanes][i % kLanes] * factor;
        ASSERT_EQ(levels[i / kLanes][i % kLanes], kernels::nearest_level<true>(value, {})) << value;
      }
    }
  }
}

TEST(Quantize, CodesTheNearestLevelOfIq4OnEveryInstructionSet) {
  std::vector<float> weights(kernels::kLanes * kernels::kLargestGroup);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = (static_cast<float>(i) / 4) - 256;
  std::vector<std::uint8_t> codes(weights.size());
  for (const float scale : {1.0F, -1.0F, 1 + 0x1p-23F, 1 - 0x1p-23F, 2.7F, 0.0F, 0x1p-40F}) {
    kernels::Lanes scales;
    scales.fill(scale);
    for (const kernels::Isa isa : kernels::supported_isas()) {
      kernels::code_as_iq4(weights.data(), scales, {-127, 113, true}, codes.data(), isa);
      for (std::size_t i = 0; i < weights.size(); ++i) {
        const float value = weights[i] * kernels::inverse_of(scale);
        ASSERT_EQ(codes[i], kernels::nearest_index<true>(value, {})) << value;
      }
    }
  }
}

TEST(Quantize, TransposesAnyNumberOfRowsAndPadsThemWithZeros) {
  constexpr std::size_t kColumns = 36;
  constexpr std::size_t kStride = 41;
  for (std::size_t rows = 1; rows <= kernels::kLanes; ++rows) {
    std::vector<float> values(((rows - 1) * kStride) + kColumns);
    std::iota(values.begin(), values.end(), 1.0F);
    std::vector<kernels::Lanes> expected(kColumns);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t i = 0; i < kColumns; ++i) expected[i][row] = values[(row * kStride) + i];
    }
    for (const kernels::Isa isa : kernels::supported_isas()) {
      std::vector<kernels::Lanes> columns(kColumns);
      for (kernels::Lanes& column : columns) column.fill(-1);
      kernels::transpose(values.data(), kStride, rows, columns, isa);
      ASSERT_EQ(columns, expected) << rows;
    }
  }
}

// Inputs of unequal sizes, which have nine tenths of their variance in common.
struct AlikeInputs {
  explicit AlikeInputs(std::size_t columns) : variances(columns) {
    Random random;
    for (float& variance : variances) variance = 0.05F + (0.95F * uniform(random));
    const std::vector<float> correlations(kernels::triangle(kernels::kSpan), 0.9F);
    for (std::size_t start = 0; start < columns; start += kernels::kSpan) {
      const auto own =
          std::span(variances).subspan(start, std::min(kernels::kSpan, columns - start));
      spans.push_back(kernels::Feedback::of(own, correlations).value_or(kernels::Feedback()));
    }
  }

  double error_of(DType dtype, const std::vector<float>& weights,
                  const std::vector<std::byte>& blocks) const {
    std::vector<float> decoded(weights.size());
    kernels::dequantize(dtype, blocks.data(), decoded);
    double total = 0;
    double common = 0;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::size_t column = i % variances.size();
      const double error = (decoded[i] - weights[i]) * std::sqrt(variances[column]);
      common += error;
      total += 0.1 * error * error;
      if (column + 1 == variances.size() || (column + 1) % kernels::kSpan == 0)
        total += 0.9 * std::pow(std::exchange(common, 0), 2);
    }
    return total;
  }

  std::vector<float> variances;
  std::vector<kernels::Feedback> spans;
};

TEST(Quantize, FeedbackLessensTheErrorOfOutputsAlikeOnEveryInstructionSet) {
  Random random;
  for (const DType dtype : makeable_types()) {
    if (!kernels::takes_feedback(dtype)) continue;
    const AlikeInputs inputs(info(dtype).block_elements == 32 ? 352 : 512);
    std::vector<float> weights(70 * inputs.variances.size());
    std::vector<float> importance(weights.size());
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i] = uniform(random) + uniform(random) - uniform(random) - uniform(random);
      importance[i] = inputs.variances[i % inputs.variances.size()];
    }
    std::vector<std::byte> plain(byte_count(dtype, {weights.size()}).value_or(0));
    kernels::quantize(dtype, weights, importance.data(), plain.data());
    const auto fed_on = [&](kernels::Isa isa) {
      std::vector<std::byte> blocks(plain.size());
      kernels::quantize_rows(dtype, weights, inputs.spans, blocks.data(), isa);
      return blocks;
    };
    const std::vector<std::byte> fed = fed_on(kernels::Isa::baseline);
    for (const kernels::Isa isa : kernels::supported_isas())
      EXPECT_TRUE(fed_on(isa) == fed) << info(dtype).name;
    // A free offset takes out much of what is common already.
    const double bound = dtype == DType::Q4_1 || dtype == DType::Q5_1 ? 0.7 : 0.4;
    EXPECT_LT(inputs.error_of(dtype, weights, fed), bound * inputs.error_of(dtype, weights, plain))
        << info(dtype).name;
  }
}

TEST(Quantize, WithFeedbackAnyRangeIsThatOfTheWholeAndAllIsFinite) {
  const Tensor floats = tensor_of("w", DType::F32, {70, 256}, weights_of_all_sizes(70 * 256));
  Random random;
  for (const DType dtype : makeable_types()) {
    if (!kernels::takes_feedback(dtype)) continue;
    const Tensor blocks =
        encoded_with_feedback(floats, dtype, [] { return AlikeInputs(256).spans; });
    const std::string whole = content_of(blocks.data);
    const std::uint64_t at = random.below(whole.size());
    const std::uint64_t size = random.below(whole.size() - at);
    EXPECT_TRUE(read_string(*blocks.data, at, size) == whole.substr(at, size)) << info(dtype).name;
    std::vector<float> decoded(70 * 256);
    kernels::dequantize(dtype, reinterpret_cast<const std::byte*>(whole.data()), decoded);
    EXPECT_LT(kernels::largest_magnitude(decoded), 8000) << info(dtype).name;
  }
}

TEST(Quantize, NoFeedbackComesFromCorrelationsThatNoInputsCanHave) {
  const std::vector<float> variances(32, 1);
  for (const float correlation : {-0.5F, 2.0F, NAN})
    EXPECT_FALSE(kernels::Feedback::of(variances, std::vector(kernels::triangle(32), correlation)));
  EXPECT_TRUE(kernels::Feedback::of(variances, std::vector(kernels::triangle(32), 1.0F)));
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
