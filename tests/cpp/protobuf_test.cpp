#include "codecs/protobuf.h"

#include "support.h"

namespace anyweights::testing {
namespace {

using protobuf::Message;
using protobuf::Wire;

std::string varint(std::uint64_t value) {
  std::string text;
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  return text + static_cast<char>(value);
}

std::string integer(std::uint32_t number, std::uint64_t value) {
  return varint(number << 3) + varint(value);
}

std::string delimited(std::uint32_t number, const std::string& payload) {
  return varint((number << 3) | 2) + varint(payload.size()) + payload;
}

Message message_of(std::string content) { return {{"f", own_bytes(std::move(content))}, {}}; }

TEST(Protobuf, TheLastNumberCountsAndMessagesMerge) {
  const Message message =
      message_of(integer(1, 5) + delimited(2, integer(1, 7) + delimited(3, "a")) + integer(1, 6) +
                 delimited(2, delimited(3, "b")) + integer(4, -2) + delimited(4, varint(300)));
  EXPECT_EQ(message.integer(1), 6);
  EXPECT_EQ(message.integer(9), 0);
  EXPECT_EQ(message.child(2).integer(1), 7);
  EXPECT_THAT(message.child(2).texts(3), ElementsAre("a", "b"));
  EXPECT_EQ(message.child(9).text(1), "");
  EXPECT_THAT(message.integers(4), ElementsAre(-2, 300));
}

TEST(Protobuf, PayloadsStayUnread) {
  const std::string payload = Random().bytes(1 << 20);
  const auto file = std::make_shared<Metered>(delimited(7, delimited(4, payload) + integer(2, 1)));
  const Message inner = Message({"f", file}, {}).child(7);
  const BytesPtr floats = inner.numbers(4, Wire::fixed32, 4);
  EXPECT_EQ(inner.offset(), 4);
  EXPECT_LT(file->bytes_read(), 16 << 10);
  EXPECT_EQ(content_of(floats), payload);
}

TEST(Protobuf, NumbersReadAlikeFromAnyMixOfRunsAndAnyOffset) {
  Random random;
  for (const auto& [wire, width] : {std::pair{Wire::varint, 1}, std::pair{Wire::varint, 8},
                                    std::pair{Wire::fixed32, 4}, std::pair{Wire::fixed64, 8}}) {
    std::string file;
    std::string expected;
    for (int run = 0; run < 8; ++run) {
      std::string values;
      for (std::uint64_t left = random.below(9000); left > 0; --left) {
        const std::uint64_t value = random.below(~0ULL) >> random.below(64);
        const std::string dense(reinterpret_cast<const char*>(&value), width);
        expected += dense;
        if (run % 3 == 0) values += varint((5U << 3) | static_cast<unsigned>(wire));
        values += wire == Wire::varint ? varint(value) : dense;
      }
      file += (run % 3 == 0 ? values : delimited(5, values)) + integer(6, 1);
    }
    const BytesPtr numbers = message_of(file).numbers(5, wire, width);
    ASSERT_EQ(content_of(numbers), expected);
    for (int trial = 0; trial < 50; ++trial) {
      const std::size_t offset = random.below(expected.size());
      const std::size_t size = random.below(40000);
      ASSERT_EQ(read_string(*numbers, offset, size), expected.substr(offset, size));
    }
  }
}

TEST(Protobuf, FaultsAreNamed) {
  const auto fault = [](const std::string& file) {
    return failure_of([&] { message_of(file).child(1).numbers(2, Wire::varint, 4); });
  };
  EXPECT_THAT(fault(delimited(1, "abcdef").substr(0, 5)), HasSubstr("is cut short"));
  EXPECT_THAT(fault(delimited(1, "\x12\x09")), HasSubstr("past the end of its message"));
  EXPECT_THAT(fault(delimited(1, delimited(2, "\x80"))), HasSubstr("ends inside a number"));
  EXPECT_THAT(fault(integer(1, 1)), HasSubstr("wrong type"));
  EXPECT_THAT(fault("\x0b"), HasSubstr("no valid tag"));

  std::string nest;
  for (int level = 0; level < 300; ++level) nest = delimited(1, nest);
  const auto descend = [&] {
    for (Message at = message_of(nest); at.size() > 0;) at = at.child(1);
  };
  EXPECT_THAT(failure_of(descend), HasSubstr("nest too deeply"));
}

TEST(Protobuf, AGlimpseStopsWhereTheHeadDoes) {
  const std::string head = (integer(1, 9) + delimited(7, std::string(900, 'x'))).substr(0, 50);
  const auto fields = protobuf::glimpse(head);
  ASSERT_EQ(fields.size(), 2);
  EXPECT_EQ(fields[1].value, 900);
  EXPECT_EQ(fields[1].payload.size(), 45);
  EXPECT_TRUE(protobuf::glimpse(integer(1, 9) + "\x07").empty());
}

}  // namespace
}  // namespace anyweights::testing
