// What Python 3 cannot write: Python 2's opcodes, and pickles that no pickler would make.

#include "codecs/pickle/pickle.h"

#include "formats/python_objects/flatten.h"
#include "support.h"

namespace anyweights::testing {
namespace {

using namespace std::string_literals;

class Pickle : public ::testing::Test {
 protected:
  Value* read(const std::string& text) {
    Cursor cursor({"p", own_bytes(text)}, "its pickle");
    return pickle::read(cursor, *arena);
  }

  Value* tensor() {
    return arena->make(
        Value::Array{std::make_shared<Tensor>(tensor_of<float>("", DType::F32, {1}, {1}))});
  }

  std::shared_ptr<Arena> arena = std::make_shared<Arena>("p", Limits{.objects = 100'000});
};

TEST_F(Pickle, KeepsPython2StringsAsTheirBytes) {
  EXPECT_EQ(text_of(read("S'a\\n\\x41\\101\\''\n.")), "a\nAA'");
  EXPECT_EQ(text_of(read("U\x03"
                         "abc.")),
            "abc");
  EXPECT_EQ(content_of(pickle::bytes_in(read("T\x02\0\0\0\xff\xfe."s))), "\xff\xfe");
  EXPECT_EQ(text_of(read("V\xe9\\u20ac\\U0001f600\n.")), "é€😀");
}

TEST_F(Pickle, ReadsNumbersInEveryForm) {
  EXPECT_EQ(*read("I-17\n.")->as<std::int64_t>(), -17);
  EXPECT_EQ(*read("L-9223372036854775808L\n.")->as<std::int64_t>(), INT64_MIN);
  EXPECT_EQ(read("L9223372036854775808L\n.")->as<Value::BigInteger>()->bytes,
            "\0\0\0\0\0\0\0\x80\0"s);
  EXPECT_EQ(*read("\x8a\x02\x00\xff."s)->as<std::int64_t>(), -256);
  EXPECT_TRUE(*read("I01\n.")->as<bool>());
  EXPECT_EQ(*read("F-2.5e3\n.")->as<double>(), -2500);
}

TEST_F(Pickle, RecordsCallsOfEveryKindUnderPython3Names) {
  for (const std::string& text :
       {"c__builtin__\neval\n(S'x'\ntR."s, "(S'x'\ni__builtin__\neval\n."s,
        "(c__builtin__\neval\nS'x'\no."s}) {
    const Value::Record* call = record_of(read(text), "builtins.eval");
    ASSERT_NE(call, nullptr) << text;
    EXPECT_EQ(text_of(item(call->arguments, 0)), "x");
  }
}

TEST_F(Pickle, LetsTheLastValueOfAKeyWinAsPythonDoes) {
  const Value* map = read("(S'a'\nI1\nS'b'\nI2\nS'a'\nI3\nd.");
  EXPECT_EQ(entries_of(map).size(), 2U);
  EXPECT_EQ(count_of(map->find("a")), 3U);
}

TEST_F(Pickle, BuildsCycles) {
  const Value* list = read("]q\0h\0a."s);
  EXPECT_EQ(item(list, 0), list);
}

TEST_F(Pickle, NamesWhatIsWrongWithIt) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {".", "empty stack"},
           {"N(a.", "empty stack"},
           {"h\x05.", "did not store"},
           {"NNa.", "cannot hold"},
           {"}(Nu.", "key with no value"},
           {"NNR.", "not a tuple"},
           {"\xff", "unknown opcode 0xff"},
           {"\x80\x09", "protocol 9"},
           {"NQ.", "outside of itself"},
           {"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f", "cut short"},
           {"N" + std::string(200'000, '2'), "limit objects"},
       }) {
    EXPECT_THAT(failure_of([&, &text = text] { read(text); }), HasSubstr(message));
  }
}

TEST_F(Pickle, ThatDoublesAtEveryLevelMeetsTheLimit) {
  Value* node = tensor();
  for (int level = 0; level < 60; ++level) node = arena->tuple({node, node});
  EXPECT_THAT(failure_of([&] { python::flatten(*arena, {arena, node}); }),
              HasSubstr("limit objects"));
}

TEST_F(Pickle, ThatNestsDeeplyMeetsTheLimit) {
  Value* node = tensor();
  for (int level = 0; level < 50'000; ++level) node = arena->tuple({node});
  EXPECT_THAT(failure_of([&] { python::flatten(*arena, {arena, node}); }),
              HasSubstr("limit depth"));
}

TEST_F(Pickle, WhoseObjectsAllReferToEachOtherNamesEachTensorOnce) {
  std::vector<Value*> nodes;
  while (nodes.size() < 30) nodes.push_back(arena->tuple({tensor()}));
  for (Value* node : nodes) {
    auto& items = node->as<Value::List>()->items;
    items.insert(items.end(), nodes.begin(), nodes.end());
  }
  EXPECT_EQ(python::flatten(*arena, {arena, nodes[0]}).tensors.size(), nodes.size());
}

}  // namespace
}  // namespace anyweights::testing
