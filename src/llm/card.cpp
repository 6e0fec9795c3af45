#include "llm/card.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <yaml-cpp/yaml.h>

#include <array>

#include "core/bytes.h"
#include "core/text.h"
#include "llm/fields.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

constexpr const char* kCardFile = "README.md";
constexpr const char* kGenerationFile = "generation_config.json";

struct Sampling {
  std::string_view field;
  std::string_view key;
  DType dtype = DType::F32;
};

constexpr auto kSamplings = std::to_array<Sampling>({
    {"temperature", "general.sampling.temp"},
    {"top_k", "general.sampling.top_k", DType::I32},
    {"top_p", "general.sampling.top_p"},
    {"min_p", "general.sampling.min_p"},
    {"repetition_penalty", "general.sampling.penalty_repeat"},
});

// Empty unless it is one plain value of a sensible length.
std::string word_of(const YAML::Node& node) {
  constexpr std::size_t kLongest = 1024;
  return node && node.IsScalar() && node.Scalar().size() <= kLongest ? as_utf8(node.Scalar()) : "";
}

// One value counts as a list of it.
std::vector<std::string> list_in(const YAML::Node& node) {
  constexpr std::size_t kMost = 256;
  std::vector<std::string> words = {word_of(node)};
  if (node && node.IsSequence()) {
    for (std::size_t i = 0; i < std::min(node.size(), kMost); ++i)
      words.push_back(word_of(node[i]));
  }
  std::erase(words, "");
  return words;
}

void write_bases(const std::vector<std::string>& bases, Metadata& metadata) {
  static const RE2 on_hub(R"((\w[\w.-]*)/([\w.-]+))");
  std::size_t count = 0;
  for (const std::string& base : bases) {
    std::string owner;
    std::string name;
    if (!RE2::FullMatch(base, on_hub, &owner, &name))
      name = base_name(base);  // It may be a private path.
    const std::string key = fmt::format("general.base_model.{}.", count++);
    metadata.set(key + "name", name);
    if (owner.empty()) continue;
    metadata.set(key + "organization", owner);
    metadata.set(key + "repo_url", "https://huggingface.co/" + base);
  }
  if (count > 0)
    metadata.set(
        gguf::number_entry("general.base_model.count", DType::U32, static_cast<double>(count)));
}

void write_head_of_card(const YAML::Node& card, Metadata& metadata) {
  if (!card.IsMap()) return;
  for (const auto& [field, key] : {std::pair<const char*, std::string_view>("model_name", kNameKey),
                                   {"license", "general.license"},
                                   {"license_name", "general.license.name"},
                                   {"license_link", "general.license.link"}}) {
    std::string text;
    for (const std::string& word : list_in(card[field]))
      text.append(text.empty() ? "" : ",").append(word);
    if (!text.empty()) metadata.set(key, text);
  }
  write_bases(list_in(card["base_model"]), metadata);
  for (const auto& [field, key] :
       {std::pair("tags", "general.tags"), {"language", "general.languages"}}) {
    if (auto words = list_in(card[field]); !words.empty())
      metadata.set(gguf::list_entry(key, DType::UNKNOWN, std::move(words)));
  }
}

}  // namespace

void write_card(const FolderReader& folder, Checkpoint& model) {
  // Cards with many results of benchmarks reach some hundred kilobytes.
  constexpr std::size_t kLargestHead = 1 << 20;
  static const RE2 head_of_card(R"((?s)\s*---[ \t]*\n(.*?)\n---)");
  const auto give_up = [&](std::string_view reason) {
    model.notes.add_loss(
        "card_not_read",
        fmt::format("the name, licence and base are not taken from {}: {}", kCardFile, reason));
  };
  try {
    const std::string text = folder.text(kCardFile).value_or("").substr(0, kLargestHead);
    re2::StringPiece rest(text);
    std::string head;
    if (RE2::Consume(&rest, head_of_card, &head))
      write_head_of_card(YAML::Load(head), model.metadata);
  } catch (const YAML::Exception& error) {
    give_up("its head is not YAML, " + printable(error.msg) + ".");
  } catch (const Error& error) {
    give_up(error.what());
  }
}

void write_sampling(const FolderReader& folder, Checkpoint& model) {
  const Json settings = folder.json(kGenerationFile);
  for (const Sampling& sampling : kSamplings) {
    const double value = settings[sampling.field].number().value_or(-1);
    if (value >= 0 && value < 1e9) {
      model.metadata.set(gguf::number_entry(sampling.key, sampling.dtype, value));
    } else if (settings[sampling.field]) {
      model.notes.add_loss("metadata_left_out", "left out " + quote(sampling.field) + " of " +
                                                    printable(folder.path_of(kGenerationFile)) +
                                                    ", which is not a number of 0 or more.");
    }
  }
}

void restore_sampling(const Metadata& metadata, const Json& config, ModelFolder& folder) {
  Fields fields;
  for (const Sampling& sampling : kSamplings) {
    if (const auto count = gguf::find_count(metadata, sampling.key);
        count && sampling.dtype == DType::I32) {
      fields.set_count(sampling.field, *count);
    } else if (const auto value = gguf::find_number(metadata, sampling.key)) {
      fields.set_real(sampling.field, *value);
    }
  }
  if (fields.empty()) return;
  fields.set_flag("do_sample", gguf::find_number(metadata, kSamplings[0].key) != 0);
  for (const char* field :
       {"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"}) {
    if (config[field]) fields.set(field, config[field].to_json());
  }
  folder.set(kGenerationFile, own_bytes(fields.to_json() + '\n'));
}

}  // namespace anyweights::llm
