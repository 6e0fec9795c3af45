#include <fmt/format.h>

#include "formats/safetensors/safetensors.h"
#include "support.h"

namespace anyweights::testing {
namespace {

using namespace std::string_literals;

std::string file_of(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header +
         std::string(data_bytes, 'x');
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype,
                     shape, offsets);
}

Checkpoint open_text(const std::string& file) { return open(own_bytes(file), "m.safetensors"); }

const char* const kWord = R"("a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]})";

TEST(Safetensors, GivesEachBrokenRuleItsOwnMessage) {
  const auto object = [](const std::string& first, const std::string& second = "") {
    return "{" + first + (second.empty() ? "" : ",") + second + "}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\1\2\3", "only 3 bytes"},
      {"\x01\xe1\xf5\x05\0\0\0\0{}"s, "too large: the limit is 100 MB"},
      {"\x40\0\0\0\0\0\0\0{}"s, "claims a header of 64 bytes, but the file holds 10"},
      {file_of("{\"\xff\":1}", 0), "not valid UTF-8"},
      {file_of("\xEF\xBB\xBF{}", 0), "byte order mark"},
      {file_of("{}\0\0"s, 0), "padded with NUL"},
      {file_of("{}{}", 0), "goes on after"},
      {file_of(R"({"a":{"dtype":"F32",}})", 0), "not valid JSON"},
      {file_of(R"({"\ud800":{}})", 0), "not valid JSON"},
      {file_of("[1]", 0), "not a JSON object"},
      {file_of(object(kWord, kWord), 4), "duplicate tensor name 'a'"},
      {file_of(object(kWord, entry("\\u0061", "F32", "1", "4,8")), 8), "duplicate tensor name 'a'"},
      {file_of(R"({"__metadata__":{"k":"1","k":"2"}})", 0), "duplicate metadata key 'k'"},
      {file_of(R"({"__metadata__":{},"__metadata__":{}})", 0), "duplicate \"__metadata__\""},
      {file_of(R"({"a":{"dtype":"U8","dtype":"I8"}})", 0), "duplicate \"dtype\""},
      {file_of(R"({"__metadata__":{"step":1}})", 0), "metadata 'step' that is not a string"},
      {file_of(R"({"__metadata__":[]})", 0), "not an object"},
      {file_of(R"({"stray":1})", 0), "key 'stray' that describes no tensor"},
      {file_of(R"({"a":{"dtype":"U8","shape":[]}})", 0), "no \"data_offsets\""},
      {file_of(R"({"a":{"note":tru}})", 0), "not valid JSON"},
      {file_of(object(entry("a", "F32", "-1", "0,4")), 4), "whole numbers"},
      {file_of(object(entry("a", "F32", "1.0", "0,4")), 4), "whole numbers"},
      {file_of(object(entry("a", "F32", "1", "0,4,8")), 4), "not two numbers"},
      {file_of(object(kWord, entry("b", "F32", "1", "6,10")), 10),
       "gap of 2 bytes before tensor 'b'"},
      {file_of(object(kWord, entry("b", "F32", "1", "2,6")), 6), "'a' and 'b' overlap"},
      {file_of(object(kWord, entry("b", "F32", "1", "4,0")), 4), "before it begins"},
      {file_of(object(entry("a", "F32", "2", "0,4")), 4), "takes 8 bytes, but its offsets span 4"},
      {file_of(object(entry("a", "F32", "1099511627776,1099511627776", "0,4")), 4), "overflows"},
      {file_of(object(entry("a", "U8", "0,9223372036854775808", "0,0")), 0), "overflows"},
      {file_of(object(entry("a", "F4", "3", "0,2")), 2), "byte boundary"},
      {file_of(object(entry("a", "F6_E2M3", "2", "0,2")), 2), "byte boundary"},
      {file_of(object(kWord), 7), "3 trailing bytes"},
      {file_of(object(kWord), 3), "is cut short"},
  };
  for (const auto& [file, message] : cases) {
    EXPECT_THAT(failure_of([&, &file = file] { open_text(file); }),
                ::testing::AllOf(HasSubstr("m.safetensors"), HasSubstr(message)));
  }
}

TEST(Safetensors, AcceptsWhatTheReferenceAccepts) {
  for (const std::string& header : {
           " \n{"s + kWord + "} \t",
           R"({"__metadata__":null,)"s + kWord + "}",
           R"({"a":{"data_offsets":[0,4],"note":[{},null,1e3],"shape":[1],"dtype":"F32"}})"s,
           R"({"a":["F32",[1],[0,4]]})"s,
           R"({"a":{"dtype":{"F32":null},"shape":[1],"data_offsets":[0,4]}})"s,
       }) {
    EXPECT_EQ(content_of(open_text(file_of(header, 4)).at("a").data), "xxxx") << header;
  }
}

TEST(Safetensors, NamesAnUnknownDtypeAndReadsTheRest) {
  const Checkpoint model =
      open_text(file_of("{" + entry("b", "F3", "8", "4,7") + "," + kWord + "}", 7));
  EXPECT_EQ(content_of(model.at("a").data), "xxxx");
  EXPECT_THAT(failure_of([&] { content_of(model.at("b").data); }), HasSubstr("unknown dtype 'F3'"));
}

TEST(Safetensors, OpensByReadingOnlyTheHeader) {
  const auto file = std::make_shared<Metered>(
      file_of("{" + entry("a", "U8", "1000000", "0,1000000") + "}", 1'000'000));
  EXPECT_EQ(open(file, "m").tensors.size(), 1U);
  EXPECT_LT(file->bytes_read(), 2000U);
}

TEST(Safetensors, RoundTripsRandomTensorsOfAll22Dtypes) {
  Random random;
  Checkpoint model;
  for (const DTypeInfo& type : all_dtypes()) {
    if (!safetensors::rank_of(type.dtype)) continue;
    const Shape shape = {random.below(5),
                         std::uint64_t{type.block_elements} * (1 + random.below(40))};
    model.tensors.push_back({"\"\n\1é" + std::string(type.name), type.dtype, shape,
                             own_bytes(random.bytes(byte_count(type.dtype, shape).value_or(0)))});
  }
  ASSERT_EQ(model.tensors.size(), 22U);
  for (const std::uint64_t shard_size : {0, 300}) {
    const TemporaryFolder folder;
    save(model, folder.path(), {.max_shard_size = shard_size});
    const Checkpoint back = open(folder.path());
    ASSERT_EQ(back.tensors.size(), model.tensors.size());
    for (const Tensor& tensor : model.tensors) {
      const Tensor& found = back.at(tensor.name);
      EXPECT_EQ(std::tie(found.dtype, found.shape), std::tie(tensor.dtype, tensor.shape));
      EXPECT_EQ(content_of(found.data), content_of(tensor.data));
    }
  }
}

TEST(Safetensors, RefusesToWriteWhatItCouldNotReadBack) {
  const TemporaryFolder folder;
  const auto failure = [&](std::vector<Tensor> tensors) {
    Checkpoint model;
    model.tensors = std::move(tensors);
    return failure_of([&] { save(model, folder / "m.safetensors"); });
  };
  const auto named = [](const std::string& name) {
    return tensor_of<float>(name, DType::F32, {1}, {1});
  };
  EXPECT_THAT(failure({named("__metadata__")}), HasSubstr("cannot be named"));
  EXPECT_THAT(failure({named("a"), named("a")}), HasSubstr("two tensors are named 'a'"));
  EXPECT_THAT(failure({named("\xff")}), HasSubstr("not UTF-8"));
  EXPECT_THAT(failure({tensor_of<float>("a", DType::F32, {2}, {1})}), HasSubstr("does not fit"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace anyweights::testing
