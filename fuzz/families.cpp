// The targets of the rules that take a model to GGUF and back.

#include <algorithm>
#include <array>

#include "core/bytes.h"
#include "core/checked.h"
#include "formats/gguf/metadata.h"
#include "jobs.h"
#include "llm/tensors.h"

namespace anyweights::fuzz {
namespace {

constexpr const char* kTokenizer =
    R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        "pre_tokenizer": {"type": "ByteLevel"}})";
constexpr const char* kProcessor =
    R"({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]})";

// Adds zeros of each shape that `config` implies, so that no config fails for want of weights.
void add_weights(const llm::Config& config, Checkpoint& model) {
  constexpr std::uint64_t kTokens = 16;
  constexpr std::size_t kMostTensors = 2000;
  const llm::Plan plan = llm::plan_of(config);
  Checked bytes = 0;
  for (const llm::Rule* rule : llm::first_forms(plan)) {
    Shape shape = rule->shape;
    std::ranges::replace(shape, llm::kAnyRows, kTokens);
    bytes = checked_add(bytes, byte_count(DType::F16, shape));
    const std::uint64_t count = rule->is_stack() ? shape[0] : 1;
    if (!bytes || *bytes > 4 * kLargestModel || model.tensors.size() + count > kMostTensors)
      throw Error(Error::Kind::unsupported, "it is too large to be quick");
    if (rule->is_stack()) shape.erase(shape.begin());
    for (std::uint64_t i = 0; i < count; ++i)
      model.tensors.emplace_back(llm::zeros(shape, DType::F16)).name = rule->hub_at(i);
  }
}

// Each pair of bytes gives one of the keys that hold numbers another value.
void spoil(std::string_view edits, Metadata& metadata) {
  constexpr auto kValues = std::to_array<double>({0, 1, 2, 3, 7, 26, 4096, 0x1p31 - 1, 0x1p32 - 1});
  for (std::size_t i = 0; i + 1 < edits.size(); i += 2) {
    const auto entry =
        metadata.entries[static_cast<unsigned char>(edits[i]) % metadata.entries.size()];
    const std::size_t choice = static_cast<unsigned char>(edits[i + 1]) % (kValues.size() + 1);
    if (!entry.typed) continue;
    choice == kValues.size()
        ? metadata.erase(entry.key)
        : metadata.set(gguf::number_entry(entry.key, DType::U32, kValues[choice]));
  }
}

}  // namespace

bool run_families(std::string_view input, const std::string& scratch) {
  const std::string text(input.substr(0, input.find('\0')));
  ConvertOptions options = on_one_thread();
  Checkpoint model;
  const bool is_made = succeeds([&] {
    const llm::Config config("config.json", Json({"config.json", own_bytes(text)}, kLimits));
    add_weights(config, model);
    const llm::Multimodal* whole = config.multimodal();
    if (whole == nullptr || !whole->tower) return;
    llm::Config tower("config.json", *whole->tower, {config["vision_config"]});
    tower.attach("model", config.levels());
    add_weights(tower, model);
    options.gguf.mmproj = scratch + "/job/mmproj.gguf";
  });
  if (!is_made) return false;
  laid_out("", scratch);
  ModelFolder& folder = model.folder.emplace();
  folder.set("config.json", own_bytes(text));
  folder.set("tokenizer.json", own_bytes(kTokenizer));
  folder.set("preprocessor_config.json", own_bytes(kProcessor));
  const std::string path = scratch + "/job/out.gguf";
  if (!succeeds([&] { write(model, path, options); })) return false;

  Checkpoint gguf = open(path);
  require(diff(model, gguf, {.execution = {.threads = 1}}).only_in_b.empty(),
          "each tensor is found again");
  options.save.dry_run = true;
  require(succeeds([&] { write(gguf, scratch + "/job/back/", options); }),
          "what was written has a way back");
  spoil(input.substr(text.size()), gguf.metadata);
  succeeds([&] { write(gguf, scratch + "/job/back/", options); });
  return true;
}

bool run_way_back(std::string_view input, const std::string& scratch) {
  if (!input.starts_with("GGUF")) return false;
  const std::optional<Checkpoint> model = open_if_small(laid_out(input, scratch));
  return model && succeeds([&] { write(*model, scratch + "/job/back/", on_one_thread()); });
}

}  // namespace anyweights::fuzz
