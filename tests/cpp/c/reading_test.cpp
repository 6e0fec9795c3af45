// Opening, listing, metadata, and the ways to read.

#include <array>
#include <cerrno>
#include <limits>

#include "support.h"

namespace anyweights::c_testing {
namespace {

using namespace std::string_literals;

const anyweights_value* value_in(const Owned<anyweights_model>& model, std::string_view key) {
  return got<anyweights_metadata_entry>(anyweights_model_find_metadata, model.get(), view(key))
      .value;
}

std::vector<float> as_f32(const Owned<anyweights_tensor>& tensor) {
  std::vector<float> values(anyweights_tensor_element_count(tensor.get()));
  ok(anyweights_tensor_read_as(tensor.get(), "F32", nullptr, values.data(), values.size() * 4,
                               nullptr));
  return values;
}

Owned<anyweights_tensor> slice_of(const Owned<anyweights_tensor>& tensor,
                                  const std::vector<anyweights_range>& ranges) {
  return made<anyweights_tensor>(anyweights_tensor_slice, tensor.get(), ranges.data(),
                                 ranges.size());
}

void count_release(void* count) { ++*static_cast<int*>(count); }

TEST_F(CApi, ListsTensorsInFileOrderWithTheirTypes) {
  const auto model = opened("model.gguf");
  EXPECT_EQ(str(anyweights_model_format(model.get())), "gguf");
  EXPECT_THAT(names_in(model), ElementsAre("token_embd.weight", "output_norm.weight"));
  const auto tensor = tensor_in(model, "token_embd.weight");
  EXPECT_EQ(str(anyweights_tensor_dtype(tensor.get())), "Q4_0");
  EXPECT_THAT(shape_of(tensor), ElementsAre(2, 32));
  EXPECT_EQ(anyweights_tensor_element_count(tensor.get()), 64U);
  EXPECT_EQ(anyweights_tensor_byte_count(tensor.get()), 36U);
  EXPECT_TRUE(anyweights_tensor_has_values(tensor.get()));

  std::uint64_t elements = 0;
  EXPECT_EQ(got<std::uint64_t>(anyweights_dtype_block, "q4_k", &elements), 144U);
  EXPECT_EQ(elements, 256U);
  EXPECT_THAT(anyweights_version(), ::testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

TEST_F(CApi, AMissingTensorIsAnErrorThatSuggestsAName) {
  const auto model = opened("linear.safetensors");
  EXPECT_TRUE(anyweights_model_has_tensor(model.get(), anyweights_string_of("weight")));
  EXPECT_FALSE(anyweights_model_has_tensor(model.get(), anyweights_string_of("wieght")));
  anyweights_tensor* tensor = nullptr;
  const Failure failure =
      failure_of(anyweights_model_find_tensor(model.get(), view("wieght"), &tensor));
  EXPECT_EQ(failure.code, "no_such_tensor");
  EXPECT_THAT(failure.hint, HasSubstr("did you mean 'weight'"));
  EXPECT_EQ(code_of(anyweights_model_tensor(model.get(), 2, &tensor)), "out_of_range");
}

TEST_F(CApi, ATensorOutlivesItsModelAndKnowsItsTies) {
  auto model = opened("state.safetensors");
  const auto first = tensor_in(model, "model.a");
  const auto tied = tensor_in(model, "model.tied");
  EXPECT_TRUE(anyweights_tensors_are_tied(first.get(), tied.get()));
  EXPECT_FALSE(anyweights_tensors_are_tied(first.get(), tensor_in(model, "model.b").get()));
  model.reset();
  EXPECT_EQ(values_of(tied), counting(6));
}

TEST_F(CApi, OpeningSelectsAndRenames) {
  const auto model =
      opened("state.safetensors", {{"root", "model"}, {"exclude", "tied"}, {"rename", "^b$=bias"}});
  EXPECT_THAT(names_in(model), ElementsAre("a", "bias"));
  EXPECT_THAT(values_of(tensor_in(model, "bias")), ElementsAre(1, 2, 3));
}

TEST_F(CApi, NotesNameWhatIsNotListed) {
  const auto pickle = opened("estimators.pkl");
  EXPECT_THAT(by_code(anyweights_model_notes(pickle.get())),
              ::testing::IsSupersetOf({Pair("attachment_not_listed", HasSubstr("XGBoost")),
                                       Pair("values_not_listed", HasSubstr("criterion"))}));

  put("model.safetensors", content_of("linear.safetensors"));
  EXPECT_FALSE(anyweights_notes_have_loss(anyweights_model_notes(opened(path()).get())));
  put("head.npz", content_of("arrays.npz"));
  const auto folder = opened(path());
  const anyweights_notes* notes = anyweights_model_notes(folder.get());
  EXPECT_TRUE(anyweights_notes_have_loss(notes));
  EXPECT_THAT(by_code(notes), Contains(Pair("files_not_read!", HasSubstr("head.npz"))));
  anyweights_note note;
  EXPECT_EQ(code_of(anyweights_notes_get(notes, anyweights_notes_count(notes), &note)),
            "out_of_range");
}

TEST_F(CApi, ReadsTheFilesOfAFolderAndOpensAVariant) {
  put("model.safetensors", content_of("linear.safetensors"));
  put("model.fp16.safetensors", content_of("state.safetensors"));
  put("config.json", R"({"hidden_size": 2})");
  const auto model = opened(path(), {{"variant", "fp16"}});
  EXPECT_THAT(names_in(model), Contains("model.a"));
  const auto config =
      made<anyweights_buffer>(anyweights_model_read_file, model.get(), "config.json", nullptr);
  EXPECT_EQ(std::string(static_cast<char*>(anyweights_buffer_data(config.get())),
                        anyweights_buffer_size(config.get())),
            R"({"hidden_size": 2})");
  anyweights_buffer* none = nullptr;
  EXPECT_EQ(code_of(anyweights_model_read_file(model.get(), "tokenizer.json", nullptr, &none)),
            "no_such_file");
}

TEST_F(CApi, EachFailureToOpenHasItsKindAndCode) {
  const auto failure = [](const std::string& name, const Settings& settings = {}) {
    const auto stale = made<anyweights_model>(anyweights_model_new);
    anyweights_model* model = stale.get();
    Failure result = failure_of(anyweights_open(name.c_str(), options_of(settings).get(), &model));
    EXPECT_EQ(model, nullptr);
    return result;
  };
  const Failure missing = failure(path("missing"));
  EXPECT_EQ(missing.kind, ANYWEIGHTS_ERROR_IO);
  EXPECT_EQ(missing.code, "not_found");
  EXPECT_EQ(missing.system_error, ENOENT);
  EXPECT_THAT(missing.message, HasSubstr(path("missing")));

  const std::string whole = content_of("linear.safetensors");
  const Failure cut = failure(put("cut", whole.substr(0, whole.size() - 1)));
  EXPECT_EQ(cut.kind, ANYWEIGHTS_ERROR_CORRUPT);
  EXPECT_EQ(cut.code, "cut_short");

  const Failure limit = failure("linear.safetensors", {{"limit", "rank=1"}});
  EXPECT_EQ(limit.kind, ANYWEIGHTS_ERROR_LIMIT);
  EXPECT_THAT(limit.hint, HasSubstr(R"("limit" = "rank=N")"));

  EXPECT_EQ(failure("model.engine").kind, ANYWEIGHTS_ERROR_UNSUPPORTED);
  EXPECT_EQ(failure("linear.safetensors", {{"root", "no"}}).kind, ANYWEIGHTS_ERROR_USAGE);
}

TEST_F(CApi, MetadataKeepsItsTypes) {
  const auto model = opened("model.gguf");
  ASSERT_EQ(anyweights_model_metadata_count(model.get()), 4U);
  const auto first = got<anyweights_metadata_entry>(anyweights_model_metadata, model.get(), 0U);
  EXPECT_EQ(str(first.key), "general.architecture");
  EXPECT_EQ(str(first.text), "llama");
  EXPECT_EQ(first.value, nullptr);

  const anyweights_value* blocks = value_in(model, "llama.block_count");
  EXPECT_EQ(str(anyweights_value_type(blocks)), "U32");
  EXPECT_FALSE(anyweights_value_is_list(blocks));
  EXPECT_EQ(got<std::uint64_t>(anyweights_value_uint64, blocks, 0U), 1U);
  EXPECT_EQ(got<std::int64_t>(anyweights_value_int64, blocks, 0U), 1);

  const anyweights_value* tokens = value_in(model, "tokenizer.ggml.tokens");
  EXPECT_EQ(str(anyweights_value_type(tokens)), "TEXT");
  EXPECT_TRUE(anyweights_value_is_list(tokens));
  EXPECT_EQ(anyweights_value_count(tokens), 2U);
  EXPECT_EQ(str(got<anyweights_string>(anyweights_value_text, tokens, 1U)), "b");

  const anyweights_value* nested = value_in(model, "nested");
  EXPECT_EQ(str(anyweights_value_type(nested)), "LIST");
  const auto* inner = got<const anyweights_value*>(anyweights_value_list, nested, 1U);
  EXPECT_EQ(got<double>(anyweights_value_double, inner, 1U), 2.5);
}

TEST_F(CApi, MetadataOfAnotherTypeOrPlaceIsAnError) {
  const auto model = opened("model.gguf");
  anyweights_metadata_entry entry;
  EXPECT_EQ(code_of(anyweights_model_metadata(model.get(), 4, &entry)), "out_of_range");
  EXPECT_EQ(code_of(anyweights_model_find_metadata(model.get(), view("x"), &entry)), "no_such_key");
  double real = 0;
  std::int64_t integer = 0;
  const anyweights_value* blocks = value_in(model, "llama.block_count");
  EXPECT_EQ(code_of(anyweights_value_double(blocks, 0, &real)), "wrong_type");
  EXPECT_EQ(code_of(anyweights_value_int64(value_in(model, "nested"), 0, &integer)), "wrong_type");
  EXPECT_EQ(code_of(anyweights_value_int64(blocks, 1, &integer)), "out_of_range");
}

TEST_F(CApi, NamesAndMetadataMayHoldNulBytes) {
  const auto model = model_with("a\0b"s, tensor_of({1}, counting(1)));
  ok(anyweights_model_set_metadata(model.get(), view("k\0ey"s), view("te\0xt"s)));
  written(model, path("out.safetensors"));
  const auto back = opened(path("out.safetensors"));
  EXPECT_THAT(names_in(back), ElementsAre("a\0b"s));
  EXPECT_FALSE(anyweights_model_has_tensor(back.get(), view("a")));
  const auto entry =
      got<anyweights_metadata_entry>(anyweights_model_find_metadata, back.get(), view("k\0ey"s));
  EXPECT_EQ(str(entry.text), "te\0xt"s);
}

TEST_F(CApi, ReadsSeveralTensorsAtOnceAndAPartOfOne) {
  const auto model = opened("state.safetensors");
  const auto a = tensor_in(model, "model.a");
  const auto b = tensor_in(model, "model.b");
  std::array<float, 9> values{};
  const std::array<const anyweights_tensor*, 2> tensors = {b.get(), a.get()};
  const std::array<void*, 2> outs = {values.data(), &values[3]};
  const std::array<std::size_t, 2> sizes = {12, 24};
  ok(anyweights_tensors_read(tensors.data(), 2, nullptr, outs.data(), sizes.data()));
  EXPECT_THAT(values, ElementsAre(1, 2, 3, 0, 1, 2, 3, 4, 5));

  ok(anyweights_tensor_read_part(a.get(), 16, nullptr, values.data(), 8));
  EXPECT_THAT(values, ElementsAre(4, 5, 3, 0, 1, 2, 3, 4, 5));
}

TEST_F(CApi, ABufferOfAnotherSizeIsRefusedUntouched) {
  const auto tensor = tensor_of({4}, counting(4));
  std::vector<float> out(8, -1);
  for (const std::size_t size : {0U, 15U, 17U}) {
    EXPECT_EQ(code_of(anyweights_tensor_read(tensor.get(), nullptr, out.data(), size)),
              "wrong_size");
    EXPECT_EQ(
        code_of(anyweights_tensor_read_as(tensor.get(), "F16", nullptr, out.data(), size, nullptr)),
        "wrong_size");
  }
  for (const std::uint64_t offset :
       {std::uint64_t{13}, std::numeric_limits<std::uint64_t>::max()}) {
    EXPECT_EQ(code_of(anyweights_tensor_read_part(tensor.get(), offset, nullptr, out.data(), 4)),
              "out_of_range");
  }
  EXPECT_THAT(out, ::testing::Each(-1));
}

TEST_F(CApi, ReadingComparesChecksums) {
  written(model_with("w", tensor_of({4}, counting(4))), path("good.safetensors"),
          {{"checksum", nullptr}});
  ok(anyweights_tensor_verify(tensor_in(opened(path("good.safetensors")), "w").get(), nullptr));
  std::string content = content_of(path("good.safetensors"));
  content.back() ^= 1;
  const auto damaged = [&, bad = put("bad", content)] { return tensor_in(opened(bad), "w"); };
  std::array<float, 4> out{};
  for (anyweights_error* error :
       {anyweights_tensor_read(damaged().get(), nullptr, out.data(), 16),
        anyweights_tensor_read_as(damaged().get(), "BF16", nullptr, out.data(), 8, nullptr),
        anyweights_tensor_read(slice_of(damaged(), {{0, 1, 1}}).get(), nullptr, out.data(), 4),
        anyweights_tensor_verify(damaged().get(), nullptr)}) {
    EXPECT_EQ(failure_of(error).kind, ANYWEIGHTS_ERROR_CORRUPT);
  }
  ok(anyweights_tensor_read_part(damaged().get(), 0, nullptr, out.data(), 12));
  EXPECT_EQ(out[2], 2);
}

TEST_F(CApi, SlicesStepInBothDirections) {
  const auto grid = tensor_of({3, 4}, counting(12));
  const auto part = slice_of(grid, {{2, 2, -2}, {1, 2, 2}});
  EXPECT_THAT(shape_of(part), ElementsAre(2, 2));
  EXPECT_THAT(values_of(part), ElementsAre(9, 11, 1, 3));
  EXPECT_THAT(values_of(slice_of(grid, {{1, 1, 1}})), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(values_of(slice_of(grid, {{0, 0, 1}})), IsEmpty());

  constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();
  for (const anyweights_range range :
       {anyweights_range{2, 2, 1}, {0, 1, 0}, {0, 2, kLeast}, {1, ~std::uint64_t{0}, 1}}) {
    anyweights_tensor* none = nullptr;
    EXPECT_EQ(failure_of(anyweights_tensor_slice(grid.get(), &range, 1, &none)).kind,
              ANYWEIGHTS_ERROR_USAGE);
  }
}

TEST_F(CApi, AMappingOutlivesItsTensorAndLeavesTheFileAlone) {
  const std::string file = put("copy", content_of("state.safetensors"));
  const auto buffer = made<anyweights_buffer>(anyweights_tensor_map,
                                              tensor_in(opened(file), "model.a").get(), nullptr);
  ASSERT_EQ(anyweights_buffer_size(buffer.get()), 24U);
  auto* values = static_cast<float*>(anyweights_buffer_data(buffer.get()));
  EXPECT_EQ(std::vector(values, values + 6), counting(6));
  values[0] = 7;
  EXPECT_EQ(content_of(file), content_of("state.safetensors"));
}

TEST_F(CApi, WhatCannotBeMappedIsRead) {
  const auto column =
      slice_of(tensor_in(opened("state.safetensors"), "model.a"), {{0, 2, 1}, {2, 1, 1}});
  const auto buffer = made<anyweights_buffer>(anyweights_tensor_map, column.get(), nullptr);
  const auto* values = static_cast<float*>(anyweights_buffer_data(buffer.get()));
  EXPECT_THAT(std::vector(values, values + 2), ElementsAre(2, 5));
}

TEST_F(CApi, DequantizesBlocksAsItReadsOrAsItOpens) {
  const auto blocks = tensor_in(opened("model.gguf"), "token_embd.weight");
  const std::vector<float> values = as_f32(blocks);
  for (std::size_t i = 0; i < 64; ++i)
    EXPECT_NEAR(values[i], (static_cast<double>(i) / 31.5) - 1, 0.0625);
  EXPECT_EQ(as_f32(slice_of(blocks, {{1, 1, 1}})), std::vector(values.begin() + 32, values.end()));
  EXPECT_EQ(
      values_of(tensor_in(opened("model.gguf", {{"dequantize", nullptr}}), "token_embd.weight")),
      values);
}

TEST_F(CApi, IntegersWithScalesAreNeverTakenForTheirValues) {
  const auto model = opened("checkpoint.pt");
  EXPECT_THAT(by_code(anyweights_model_notes(model.get())),
              Contains(Pair("scales_not_applied", HasSubstr("'quantized'"))));
  const auto codes = tensor_in(model, "quantized");
  std::array<float, 12> out{};
  EXPECT_EQ(
      code_of(anyweights_tensor_read_as(codes.get(), "F32", nullptr, out.data(), 48, nullptr)),
      "scales_not_applied");
  EXPECT_THAT(
      failure_of(anyweights_model_set_tensor(model.get(), view("quantized.scale"), codes.get()))
          .hint,
      HasSubstr("dequantize"));

  const auto integers = values_of<std::uint8_t>(codes);
  const auto scales = values_of(tensor_in(model, "quantized.scale"));
  const auto zeros = values_of(tensor_in(model, "quantized.zero_point"));
  for (std::size_t i = 0; i < 12; ++i)
    out[i] = (static_cast<float>(integers[i]) - zeros[i / 4]) * scales[i / 4];
  EXPECT_THAT(values_of(tensor_in(opened("checkpoint.pt", {{"dequantize", nullptr}}), "quantized")),
              ::testing::ElementsAreArray(out));
}

TEST_F(CApi, ACastCountsItsLossesOrRefusesToOverflow) {
  // The name is that of a step counter, which the cast of a whole model would leave alone.
  const auto tensor =
      tensor_in(model_with("state.0.step", tensor_of<float>({}, {1.5})), "state.0.step");
  std::array<std::uint16_t, 4> out{};
  ok(anyweights_tensor_read_as(tensor.get(), "bfloat16", nullptr, out.data(), 2, nullptr));
  EXPECT_EQ(out[0], 0x3FC0);

  const auto wide = tensor_of<float>({4}, {1, 1e6, -1e6, 1e-20F});
  for (int repeat = 0; repeat < 2; ++repeat) {
    const auto losses = got<anyweights_cast_losses>(anyweights_tensor_read_as, wide.get(), "F16",
                                                    nullptr, out.data(), sizeof out);
    EXPECT_THAT(out, ElementsAre(0x3C00, 0x7C00, 0xFC00, 0));
    EXPECT_EQ(losses.overflows, 2U);
    EXPECT_EQ(losses.underflows, 1U);
  }
  EXPECT_EQ(code_of(anyweights_tensor_read_as(wide.get(), "F16", nullptr, out.data(), 8, nullptr)),
            "values_overflowed");
  EXPECT_EQ(code_of(anyweights_tensor_read_as(wide.get(), "I16", nullptr, out.data(), 8, nullptr)),
            "not_cast");
  EXPECT_THAT(
      failure_of(anyweights_tensor_read_as(wide.get(), "bf17", nullptr, out.data(), 8, nullptr))
          .message,
      HasSubstr("is not a dtype"));
  const auto integers = tensor_of<std::int16_t>({4}, {1, 2, 3, 4}, "I16");
  EXPECT_EQ(
      code_of(anyweights_tensor_read_as(integers.get(), "F16", nullptr, out.data(), 8, nullptr)),
      "not_cast");
}

TEST_F(CApi, LentMemoryIsReleasedOnceAfterItsLastUse) {
  const std::string file = content_of("state.safetensors");
  int releases = 0;
  auto model = made<anyweights_model>(anyweights_open_memory, "lent", file.data(), file.size(),
                                      count_release, &releases, nullptr);
  auto tensor = tensor_in(model, "model.a");
  model.reset();
  EXPECT_EQ(values_of(tensor), counting(6));
  EXPECT_EQ(releases, 0);
  tensor.reset();
  EXPECT_EQ(releases, 1);

  const std::vector<float> values = counting(3);
  const std::uint64_t length = 3;
  tensor = made<anyweights_tensor>(anyweights_tensor_borrow, "F32", &length, 1U, values.data(), 12U,
                                   count_release, &releases);
  model = model_with("w", tensor);
  tensor.reset();
  EXPECT_EQ(values_of(tensor_in(model, "w")), values);
  EXPECT_EQ(releases, 1);
  model.reset();
  EXPECT_EQ(releases, 2);
}

TEST_F(CApi, LentMemoryIsReleasedWhenTheCallFails) {
  int releases = 0;
  anyweights_model* model = nullptr;
  anyweights_tensor* tensor = nullptr;
  const std::uint64_t length = 2;
  EXPECT_THAT(failure_of(anyweights_open_memory("lent", "junk", 4, count_release, &releases,
                                                nullptr, &model))
                  .message,
              HasSubstr("lent"));
  EXPECT_EQ(code_of(anyweights_open_memory("lent", "junk", 4, count_release, &releases, nullptr,
                                           nullptr)),
            "null_argument");
  EXPECT_EQ(code_of(anyweights_tensor_borrow("F32", &length, 1, "junk", 4, count_release, &releases,
                                             &tensor)),
            "wrong_size");
  EXPECT_EQ(code_of(anyweights_tensor_borrow("F32", &length, 1, nullptr, 8, count_release,
                                             &releases, &tensor)),
            "null_argument");
  EXPECT_EQ(releases, 4);
}

}  // namespace
}  // namespace anyweights::c_testing
