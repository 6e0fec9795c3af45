#include "kernels/codes.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace anyweights::kernels {
namespace {

std::vector<float> normal_floats(std::size_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

void expect_levels_of_codes(unsigned bits, bool high_first, std::size_t count) {
  std::mt19937 random(bits);
  const std::vector<float> levels = normal_floats(1U << bits, random);
  std::vector<std::uint8_t> codes((count + 7) / 8 * 8);
  for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>(random() % levels.size());
  std::vector<std::byte> packed((codes.size() / 8 * bits) + CodeTable::kOverread);
  pack_codes(codes, bits, high_first, packed.data());
  for (const Isa isa : supported_isas()) {
    std::vector<float> found((count + 15) / 16 * 16);
    CodeTable(levels, bits, high_first).look_up(packed.data(), count, found.data(), isa);
    for (std::size_t i = 0; i < count; ++i)
      ASSERT_EQ(found[i], levels[codes[i]]) << bits << " bits, " << i << " of " << count;
  }
}

TEST(Codes, EachInstructionSetFindsTheLevelOfEachCode) {
  for (const std::size_t count : {1U, 8U, 17U, 1000U}) {
    for (unsigned bits = 1; bits <= 8; ++bits) expect_levels_of_codes(bits, false, count);
    expect_levels_of_codes(4, true, count);
  }
}

TEST(Codes, EachInstructionSetFindsTheScaleOfEachScatteredGroup) {
  constexpr std::size_t kCount = 1001;
  for (const unsigned group_count : {1U, 15U, 16U, 17U, 112U, 128U, 129U}) {
    std::mt19937 random(group_count);
    const std::vector<float> levels = normal_floats(kCount, random);
    const std::vector<float> scales = normal_floats(group_count, random);
    const std::vector<float> zeros = normal_floats(group_count, random);
    std::vector<std::int32_t> group_of;
    std::vector<float> expected;
    for (const float level : levels) {
      const std::size_t group = random() % group_count;
      group_of.push_back(static_cast<std::int32_t>(group));
      expected.push_back((level - zeros[group]) * scales[group]);
    }
    for (const Isa isa : supported_isas()) {
      std::vector<float> found = levels;
      apply_scales(found, group_of.data(), group_count, {scales.data(), zeros.data(), nullptr},
                   isa);
      EXPECT_EQ(found, expected) << group_count << " groups";
    }
  }
}

}  // namespace
}  // namespace anyweights::kernels
