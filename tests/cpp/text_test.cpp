#include "core/text.h"

#include <cmath>

#include "anyweights/json_writer.h"
#include "core/names.h"
#include "support.h"

namespace anyweights::testing {
namespace {

TEST(Text, SpellsOutWhatATerminalWouldActOn) {
  EXPECT_EQ(printable("é\x1b[2J\n\xc2\x9b\xff"), R"(é\x1b[2J\x0a\u009b\xff)");
  EXPECT_EQ(as_utf8("\n\xed\xa0\x80\xc0\xaf"),
            "\n"
            R"(\xed\xa0\x80\xc0\xaf)");
  EXPECT_EQ(shell_word("it's $x"), R"('it'\''s $x')");
}

TEST(Text, RoundsSizesToThreeDigits) {
  EXPECT_EQ(human_bytes(999), "999 B");
  EXPECT_EQ(human_bytes(999'600), "1.00 MB");
  EXPECT_EQ(human_bytes(4'210'000'000), "4.21 GB");
  EXPECT_EQ(human_count(70'553'706'496), "70.6B");
}

TEST(Text, ReadsSizesAsHuggingFaceDoes) {
  EXPECT_EQ(parse_size("5GB"), 5'000'000'000U);
  EXPECT_EQ(parse_size("1.5 kib"), 1536U);
  EXPECT_EQ(parse_size("123"), 123U);
  for (const char* bad : {"", "GB", "0", "-1", "5XB", "nan", "1e30", "5GBs"}) {
    EXPECT_THAT(failure_of([&] { parse_size(bad); }), HasSubstr("is not a size")) << bad;
  }
}

TEST(Names, StayDistinctEvenFromSuffixedOnes) {
  DistinctNames names;
  std::vector<std::string> given;
  for (const char* name : {"a", "a#2", "a", "a#3", "a"}) given.push_back(names.claim(name));
  EXPECT_THAT(given, ElementsAre("a", "a#2", "a#3", "a#3#2", "a#4"));
}

TEST(JsonWriter, IsValidForAnyBytesAndNumbers) {
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object().key("\xff\"\1").begin_array().real(NAN).real(0.5).end_array().end_object();
  EXPECT_EQ(json.take(), R"({"\\xff\"\u0001":[null,0.5]})");
}

}  // namespace
}  // namespace anyweights::testing
