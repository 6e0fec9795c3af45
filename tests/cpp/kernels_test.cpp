// One test body runs on every instruction set that the CPU has. The Python tests hold the values
// themselves to torch's.

#include <cmath>

#include "kernels/cast.h"
#include "kernels/compare.h"
#include "support.h"

namespace anyweights::testing {
namespace {

using kernels::Isa;

std::vector<DType> castable_types() {
  std::vector<DType> types;
  for (const DTypeInfo& type : all_dtypes()) {
    if (kernels::is_castable(type.dtype)) types.push_back(type.dtype);
  }
  return types;
}

const std::byte* raw(const auto& container) {
  return reinterpret_cast<const std::byte*>(container.data());
}

std::pair<std::string, kernels::CastLosses> cast_with(Isa isa, DType from, const std::byte* in,
                                                      DType to, std::size_t count) {
  std::string out(count * info(to).block_bytes, '\0');
  const auto losses =
      kernels::cast(from, in, to, reinterpret_cast<std::byte*>(out.data()), count, isa);
  return {out, losses};
}

TEST(Cast, GivesTheSameBytesOnEveryInstructionSet) {
  constexpr std::size_t kCount = 20'003;
  const std::string in = Random().bytes((8 * kCount) + 1);
  for (const DType from : castable_types()) {
    for (const DType to : castable_types()) {
      const auto expected = cast_with(Isa::baseline, from, raw(in) + 1, to, kCount);
      for (const Isa isa : kernels::supported_isas()) {
        EXPECT_TRUE(cast_with(isa, from, raw(in) + 1, to, kCount) == expected)
            << info(from).name << " to " << info(to).name;
      }
    }
  }
}

TEST(Cast, BringsEveryNarrowNumberBackFromFloat) {
  for (const DType narrow : castable_types()) {
    if (info(narrow).block_bytes > 2) continue;
    for (std::uint32_t code = 0; code >> (8 * info(narrow).block_bytes) == 0; ++code) {
      float wide = 0;
      std::uint32_t back = 0;
      auto* wide_bytes = reinterpret_cast<std::byte*>(&wide);
      kernels::cast(narrow, reinterpret_cast<const std::byte*>(&code), DType::F32, wide_bytes, 1);
      if (std::isnan(wide)) continue;
      ASSERT_EQ(
          kernels::cast(DType::F32, wide_bytes, narrow, reinterpret_cast<std::byte*>(&back), 1),
          kernels::CastLosses());
      ASSERT_EQ(back, code) << info(narrow).name;
    }
  }
}

TEST(Cast, CountsEachOverflowOnceAndNoNan) {
  const std::vector<double> in = {1, 464, 465, 65519, -65520, 3.4e38, 1e300, HUGE_VAL, NAN};
  for (const Isa isa : kernels::supported_isas()) {
    const auto overflows = [&](DType to) {
      return cast_with(isa, DType::F64, raw(in), to, in.size()).second.overflows;
    };
    EXPECT_EQ(overflows(DType::F32), 1U);
    EXPECT_EQ(overflows(DType::BF16), 2U);
    EXPECT_EQ(overflows(DType::F16), 3U);
    EXPECT_EQ(overflows(DType::F8_E4M3), 6U);
  }
}

TEST(Cast, CountsTheValuesThatBecomeZero) {
  std::vector<double> in = {0.0, -0.0, NAN, HUGE_VAL};
  for (int power = -160; power <= 0; ++power) {
    for (const double factor : {1.0, -1.0, 1.0000001, 0.99})
      in.push_back(std::ldexp(factor, power));
  }
  for (const DType to : castable_types()) {
    for (const Isa isa : kernels::supported_isas()) {
      const auto [narrow, losses] = cast_with(isa, DType::F64, raw(in), to, in.size());
      std::vector<double> back(in.size());
      kernels::cast(to, raw(narrow), DType::F64, reinterpret_cast<std::byte*>(back.data()),
                    in.size());
      const auto zeros = std::ranges::count(back, 0.0);
      EXPECT_EQ(losses.underflows, std::max<std::ptrdiff_t>(zeros - 2, 0)) << info(to).name;
    }
  }
}

TEST(Compare, GivesTheSameSumsOnEveryInstructionSet) {
  Random random;
  std::vector<float> a(5001);
  std::vector<double> b(a.size());
  double error_squared = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    b[i] = (static_cast<double>(random.below(1'000'000)) / 1e5) - 5;
    a[i] = static_cast<float>(b[i]);
    error_squared += (a[i] - b[i]) * (a[i] - b[i]);
  }
  const auto sums = [&](Isa isa) {
    const auto found =
        kernels::compare({DType::F32, raw(a)}, {DType::F64, raw(b)}, a.size(), {1e-7, 0}, isa);
    return std::tuple(found.error_squared, found.a_squared, found.b_squared, found.product,
                      found.max_error, found.mismatches);
  };
  EXPECT_NEAR(static_cast<double>(std::get<0>(sums(Isa::baseline)) / error_squared), 1, 1e-12);
  for (const Isa isa : kernels::supported_isas()) EXPECT_EQ(sums(isa), sums(Isa::baseline));
}

TEST(Compare, TellsApartIntegersThatDoublesCannot) {
  const std::vector<std::int64_t> a = {(std::int64_t{1} << 62) + 1, 5};
  const std::vector<std::uint64_t> b = {std::uint64_t{1} << 62, 5};
  const auto found = kernels::compare({DType::I64, raw(a)}, {DType::U64, raw(b)}, 2, {});
  EXPECT_EQ(found.mismatches, 1U);
  EXPECT_EQ(found.max_error, 1);
}

TEST(Compare, FindsEachDifferenceOfOneBetweenLargeIntegers) {
  Random random;
  for (int i = 0; i < 2000; ++i) {
    const std::vector<std::uint64_t> a = {(random.below(1ULL << 63) << 1U) >> random.below(12)};
    const std::vector<std::uint64_t> b = {a[0] + 1};
    for (const DType dtype : {DType::I64, DType::U64}) {
      EXPECT_EQ(kernels::compare({dtype, raw(a)}, {dtype, raw(b)}, 1, {}).max_error, 1);
      EXPECT_EQ(kernels::compare({dtype, raw(b)}, {dtype, raw(b)}, 1, {}).mismatches, 0U);
    }
  }
}

TEST(Compare, HoldsSumsThatNoDoubleCan) {
  const std::vector<double> a = {0x3p1021, 0x4p1021};
  const std::vector<double> b = {-0x3p1021, -0x4p1021};
  const auto found = kernels::compare({DType::F64, raw(a)}, {DType::F64, raw(b)}, 2, {});
  EXPECT_EQ(static_cast<double>(sqrt(found.a_squared)), 0x5p1021);
  EXPECT_EQ(static_cast<double>(found.error_squared / found.a_squared), 4);
  EXPECT_EQ(static_cast<double>(found.product / found.a_squared), -1);
  EXPECT_EQ(static_cast<double>(found.max_error / 2), 0x4p1021);
}

TEST(Wide, CalculatesAsADoubleDoesAtAnyScale) {
  using kernels::Wide;
  Random random;
  const auto any = [&] {
    return std::ldexp(static_cast<double>(random.below(2001)) - 1000.5,
                      static_cast<int>(random.below(2)) * 395);
  };
  for (int i = 0; i < 5000; ++i) {
    const double x = any();
    const double y = any();
    const int shift = static_cast<int>(random.below(6000)) - 3000;
    const Wide a(x, shift);
    const Wide b = Wide(y * 8, shift - 3);
    EXPECT_EQ(static_cast<double>((a + b) / Wide(1, shift)), x + y);
    EXPECT_EQ(static_cast<double>(a * b / Wide(1, 2 * shift)), x * y);
    EXPECT_EQ(static_cast<double>(a / b), x / y);
    EXPECT_EQ(static_cast<double>(sqrt(Wide(std::fabs(x), 2 * shift)) / Wide(1, shift)),
              std::sqrt(std::fabs(x)));
    EXPECT_EQ(a < b, x < y);
    EXPECT_TRUE(a + 0 == a && abs(a) > 0 && a < HUGE_VAL);
  }
}

TEST(Compare, MatchesNanAndInfinityOnlyWithThemselves) {
  const std::vector<float> a = {NAN, INFINITY, 0.0F, NAN, INFINITY};
  const std::vector<float> b = {NAN, INFINITY, -0.0F, 1, -INFINITY};
  const auto mismatches = [&](std::size_t count) {
    return kernels::compare({DType::F32, raw(a)}, {DType::F32, raw(b)}, count, {1e9, 1e9})
        .mismatches;
  };
  EXPECT_EQ(mismatches(3), 0U);
  EXPECT_EQ(mismatches(5), 2U);
}

}  // namespace
}  // namespace anyweights::testing
