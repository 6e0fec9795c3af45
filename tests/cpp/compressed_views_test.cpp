// The views that undo the compression of weights give the same bytes wherever a read begins.

#include "support.h"
#include "views/elementwise.h"
#include "views/palette.h"
#include "views/sparse.h"

namespace anyweights::testing {
namespace {

void expect_anywhere(const BytesPtr& view, const std::string& expected) {
  ASSERT_TRUE(content_of(view) == expected);
  Random random;
  for (int trial = 0; trial < 40; ++trial) {
    const std::uint64_t offset = random.below(expected.size());
    const std::uint64_t size = random.below(trial % 2 == 0 ? 20 : 50'000);
    ASSERT_TRUE(read_string(*view, offset, size) == expected.substr(offset, size)) << offset;
  }
}

char field_at(const std::string& packed, std::size_t index, kernels::BitFields fields) {
  int value = 0;
  for (unsigned i = 0; i < fields.bits; ++i) {
    const std::size_t at = (index * fields.bits) + i;
    const int bit = (packed[at / 8] >> (fields.high_first ? 7 - (at % 8) : at % 8)) & 1;
    value |= bit << (fields.high_first ? fields.bits - 1 - i : i);
  }
  const bool negative = fields.is_signed && value >> (fields.bits - 1) != 0;
  return static_cast<char>(negative ? value - (1 << fields.bits) : value);
}

TEST(CompressedViews, FieldsOfEveryWidthAreUnpacked) {
  constexpr std::size_t kCount = 140'001;
  for (unsigned bits = 1; bits <= 8; ++bits) {
    const std::string packed = Random().bytes(packed_bytes(kCount, bits));
    for (const kernels::BitFields fields : {kernels::BitFields{bits, true}, {bits, false, true}}) {
      std::string expected;
      for (std::size_t i = 0; i < kCount; ++i) expected += field_at(packed, i, fields);
      expect_anywhere(unpacked(own_bytes(packed), kCount, fields), expected);
    }
  }
}

TEST(CompressedViews, EachBoxHasAPaletteOfItsOwn) {
  constexpr std::size_t kRows = 200;
  constexpr std::size_t kColumns = 210;
  constexpr std::size_t kEntries = 256;
  Random random;
  const std::string indices = random.bytes(kRows * kColumns);
  for (const std::size_t width : {2, 4, 6}) {
    const std::string tables = random.bytes(4 * 3 * kEntries * width);
    std::string expected;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const std::size_t box = (i / kColumns / 50 * 3) + (i % kColumns / 70);
      expected +=
          tables.substr(((box * kEntries) + static_cast<std::uint8_t>(indices[i])) * width, width);
    }
    expect_anywhere(looked_up({{}, DType::U8, {kRows, kColumns}, own_bytes(indices)},
                              {own_bytes(tables), {50, 70}, kEntries, width}),
                    expected);
  }
}

TEST(CompressedViews, AMaskPlacesOrKeepsItsValues) {
  Random random;
  std::string mask;
  std::string kept;
  std::string expected;
  const std::string all = random.bytes(2 * 40'000);
  for (std::size_t at = 0; at < all.size(); at += 2) {
    mask += static_cast<char>(random.below(2));
    kept += mask.back() != 0 ? all.substr(at, 2) : "";
    expected += mask.back() != 0 ? all.substr(at, 2) : std::string(2, '\0');
  }
  expect_anywhere(spread_by_mask({"f", own_bytes(kept)}, 2, own_bytes(mask)), expected);
  expect_anywhere(masked(own_bytes(all), 2, own_bytes(mask)), expected);
  const BytesPtr too_many = spread_by_mask({"f", own_bytes(all)}, 2, own_bytes(mask));
  EXPECT_THAT(failure_of([&] { content_of(too_many); }), HasSubstr("does not match"));
}

}  // namespace
}  // namespace anyweights::testing
