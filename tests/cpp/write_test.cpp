// A model is a value: whatever is done to it in memory is what `write` and `save` give.

#include <array>
#include <set>
#include <thread>

#include "anyweights/options.h"
#include "codecs/json_editing.h"
#include "core/errors.h"
#include "io/directory.h"
#include "io/file.h"
#include "support.h"

namespace anyweights::testing {
namespace {

constexpr const char* kExample = "../../examples/checkpoint.pt";

Tensor floats(std::string name, const std::vector<float>& values) {
  return tensor_of(std::move(name), DType::F32, {values.size()}, values);
}

std::vector<std::string> codes_of(const Notes& notes) {
  std::vector<std::string> codes;
  for (const Note& note : notes.all()) codes.push_back(note.code());
  return codes;
}

// As a framework would find it: by its path through the state.
std::string values_in_state(const std::string& path, const std::string& name) {
  return content_of(from_state(open(path).state).at(name).data);
}

TEST(Save, WritesTheValuesThatEachNameHasNow) {
  const TemporaryFolder folder;
  Checkpoint model = open(kExample);
  const std::string a = "model.layers.0.mix.weight";
  const std::string b = "model.layers.1.mix.weight";
  ASSERT_NE(content_of(model.at(a).data), content_of(model.at(b).data));
  std::swap(model.at(a).data, model.at(b).data);
  for (const char* name : {"out.pt", "out.safetensors"}) {
    save(model, folder / name);
    EXPECT_TRUE(diff(model, open(folder / name)).same()) << name;
    EXPECT_EQ(values_in_state(folder / name, a), content_of(model.at(a).data)) << name;
    EXPECT_NE(open(folder / name).state->find("epoch"), nullptr) << name;
  }
}

TEST(Save, GivesUpAStateThatTiesWhatNowDiffersAndSaysSo) {
  const TemporaryFolder folder;
  Checkpoint model = open("state.safetensors");
  model.at("model.tied").data = floats("", {9, 9, 9, 9, 9, 9}).data;
  std::vector<std::string> losses;
  const auto on_note = [&](const Note& note) {
    if (note.is_loss()) losses.push_back(note.code());
  };
  save(model, folder / "out.pt", {.on_note = on_note});
  EXPECT_TRUE(diff(model, open(folder / "out.pt")).same());
  EXPECT_THAT(losses, ::testing::IsSupersetOf({"state_ignored", "values_left_out"}));
}

TEST(Save, KeepsTheStateAroundTensorsThatWereCastOneByOne) {
  const TemporaryFolder folder;
  Checkpoint model = open("state.safetensors");
  for (Tensor& tensor : model.tensors) tensor = cast(tensor, DType::BF16);
  save(model, folder / "out.safetensors");
  const Checkpoint back = open(folder / "out.safetensors");
  EXPECT_TRUE(diff(model, back).same());
  EXPECT_EQ(back.extras, model.extras);
  EXPECT_FALSE(fault_of_state(back));
}

TEST(Save, NamesWhatItLeavesOutWhenANameHasComeOrGone) {
  const TemporaryFolder folder;
  const auto changes = std::to_array<void (*)(Checkpoint&)>({
      [](Checkpoint& model) { model.tensors.pop_back(); },
      [](Checkpoint& model) { model.tensors.front().name = "renamed"; },
      [](Checkpoint& model) { model.tensors.push_back(floats("new", {1})); },
  });
  for (const auto change : changes) {
    Checkpoint model = open(kExample);
    change(model);
    const ConvertReport report = write(model, folder / "out.pt", {.save = {.force = true}});
    EXPECT_THAT(codes_of(report.notes), ::testing::Contains("values_left_out"));
    EXPECT_TRUE(diff(model, open(folder / "out.pt")).same());
  }
}

TEST(Save, WritesTheWeightsAloneWhereWriteTakesTheFolderAlong) {
  const TemporaryFolder folder;
  const Checkpoint model = open("../../fuzz/samples/llama");
  save(model, folder / "saved/");
  write(model, folder / "written/");
  EXPECT_THAT(LocalFolder(folder / "saved").list(), ElementsAre("model.safetensors"));
  EXPECT_THAT(LocalFolder(folder / "written").list(), ::testing::Contains("tokenizer.json"));
  save(model, folder / "plain.gguf");
  EXPECT_NO_THROW(open(folder / "plain.gguf").at("model.norm.weight"));
}

TEST(Write, TakesTheFolderAsItWasOpenedAndAsItWasChanged) {
  const TemporaryFolder folder;
  std::filesystem::copy("../../fuzz/samples/llama", folder / "in");
  Checkpoint model = open(folder / "in");
  const std::string config = content_of(open_file(folder / "in/config.json").bytes);
  std::filesystem::remove(folder / "in/config.json");
  folder.write("in/config.json", "{}");
  std::filesystem::remove(folder / "in/tokenizer.json");
  ASSERT_TRUE(model.folder);
  ModelFolder changed = model.folder.value_or(ModelFolder());
  changed.set("chat_template.jinja", own_bytes("{{ mine }}"));
  EXPECT_THAT(failure_of([&] { changed.set("../up", own_bytes("")); }), HasSubstr("inside"));
  model.folder = changed;

  write(model, folder / "out/");
  EXPECT_EQ(content_of(open_file(folder / "out/config.json").bytes), config);
  EXPECT_EQ(content_of(open_file(folder / "out/chat_template.jinja").bytes), "{{ mine }}");
  write(model, folder / "out.gguf");
  const Checkpoint gguf = open(folder / "out.gguf");
  EXPECT_EQ(*gguf.metadata.find("tokenizer.chat_template"), "{{ mine }}");
}

TEST(Write, NeverCopiesAGraphInThePlaceOfChangedTensors) {
  const TemporaryFolder folder;
  Checkpoint model = open("model.onnx");
  write(model, folder / "same.onnx");
  Tensor& tensor = *std::ranges::find(model.tensors, DType::F32, &Tensor::dtype);
  tensor = map_values(tensor, [](std::span<float> values) { std::ranges::fill(values, 7.0F); });
  EXPECT_THAT(failure_of([&] { write(model, folder / "new.onnx"); }), HasSubstr("no longer"));
  write(model, folder / "new.onnx", {.into = {.model = "model.onnx"}});
  EXPECT_TRUE(diff(model, open(folder / "new.onnx")).same());
}

TEST(Write, FromThreadsMakesOneNewFolderForAll) {
  const TemporaryFolder folder;
  Checkpoint model;
  model.tensors = {floats("w", {1})};
  constexpr int kSteps = 200;
  const auto rank = [&](const std::string& name) {
    for (int step = 0; step < kSteps; ++step)
      save(model, folder / (std::to_string(step) + "/a/b/" + name));
  };
  {
    const std::jthread other(rank, "0.safetensors");
    rank("1.safetensors");
  }
  EXPECT_EQ(LocalFolder(folder / "199/a/b").list().size(), 2);
}

TEST(MapTensors, ChangesTiedTensorsOnceAndKeepsThemTied) {
  Checkpoint model;
  model.tensors = {floats("a", {1, 2}), floats("b", {3}), {}};
  model.tensors[2] = model.tensors[0];
  model.tensors[2].name = "tied";
  std::vector<std::string> seen;
  model = map_tensors(model, [&](const Tensor& tensor) {
    seen.push_back(tensor.name);
    return cast(tensor, DType::F64);
  });
  EXPECT_THAT(seen, ElementsAre("a", "b"));
  EXPECT_THAT(find_ties(model.tensors), ElementsAre(0, 1, 0));
  EXPECT_THAT(values_of<double>(model.at("tied")), ElementsAre(1, 2));
}

TEST(CombineValues, SeesTheSamePlacesOfEverySourceWhereverItIsRead) {
  constexpr std::size_t kCount = 100'003;
  std::vector<float> ramp(kCount);
  for (std::size_t i = 0; i < kCount; ++i) ramp[i] = static_cast<float>(i);
  const std::vector<Tensor> sources = {
      floats("a", ramp), cast(floats("b", std::vector<float>(kCount, 2)), DType::BF16)};
  const Tensor product = combine_values(sources, [](auto in, std::span<float> out) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = in[0][i] * in[1][i];
  });
  for (float& value : ramp) value *= 2;
  EXPECT_EQ(values_of<float>(product), ramp);
  EXPECT_EQ(read_string(*product.data, 131'070, 9),
            content_of(floats("", ramp).data).substr(131'070, 9));
}

TEST(CombineValues, InheritsTheChecksumsAndTheAbsenceOfEverySource) {
  std::string file = content_of(open_file("state.safetensors").bytes);
  file.back() ^= 1;
  const Tensor damaged = open(own_bytes(file), "damaged").at("model.b");
  const auto first = [](auto in, std::span<float> out) { std::ranges::copy(in[0], out.begin()); };
  const Tensor combined = combine_values(std::array{floats("a", {1, 2, 3}), damaged}, first);
  EXPECT_TRUE(combined.data->traits().checksummed);
  EXPECT_THAT(failure_of([&] { combined.data->verify(); }), HasSubstr("damaged"));

  const Tensor absent{"gone", DType::F32, {1}, absent_bytes(4, misuse("it is gone"))};
  EXPECT_NE(combine_values(std::array{floats("a", {1}), absent}, first).data->absence(), nullptr);
  EXPECT_THAT(failure_of([&] { combine_values(std::array{floats("a", {1}), damaged}, first); }),
              HasSubstr("[1] with 'model.b' [3]"));
  EXPECT_THAT(failure_of([&] { map_values(cast(damaged, DType::F64), {}); }), HasSubstr("F64"));
}

TEST(Note, NamesOptionsAsEachFrontDoesAndLeavesOtherTextAlone) {
  const auto shout = [](std::string_view name, std::string_view value) {
    return std::string(name) + "!" + std::string(value);
  };
  const Error error = about_tensor(
      "w", misuse("drop " + option("pure"), "trtexec --fp16, or " + option("tied", "once")));
  EXPECT_STREQ(error.what(), "cannot read tensor 'w': drop --pure.");
  EXPECT_EQ(error.hint(), "trtexec --fp16, or --tied once");
  EXPECT_EQ(error.message().text(shout), "cannot read tensor 'w': drop pure!.");
  EXPECT_EQ(error.hint().text(shout), "trtexec --fp16, or tied!once");
  EXPECT_EQ(error.code(), "usage");
}

TEST(Options, AreEachNamedOnceAndSetByNameOrKeyword) {
  std::set<std::string> names;
  for (const OptionInfo& each : all_options()) EXPECT_TRUE(names.emplace(each.name).second);
  ConvertOptions options;
  set_option(options, "max-shard-size", "2kB");
  set_option(options, "format", "gguf");
  EXPECT_EQ(options.save.max_shard_size, 2000);
  EXPECT_EQ(options.save.format, "gguf");
  EXPECT_THAT(failure_of([&] { set_option(options, "forse"); }), HasSubstr("no option"));
}

TEST(JsonEditing, ReplacesMembersAtAnyDepthAndNothingElse) {
  const auto change = [](std::string_view key, std::string_view /*value*/) {
    return key == "dtype" ? std::optional<std::string>(R"("new")") : std::nullopt;
  };
  const std::string around =
      R"({"z": NaN, "a": [-Infinity, "dtype", "x", 1000000000000000019884624838656],
    "note": "\"dtype\": \"old\"", "dtype": ["old"], "inner": {"\u0064type"  :  )";
  EXPECT_EQ(replace_json_texts(around + R"("o\"ld" } } )", change), around + R"("new" } } )");
  EXPECT_EQ(replace_json_texts(R"({"dtype": "old")", change), std::nullopt);
}

}  // namespace
}  // namespace anyweights::testing
