#include "transform/adapters/settings.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "io/paths.h"
#include "llm/adapter.h"
#include "llm/folder_reader.h"

namespace anyweights::adapters {
namespace {

constexpr std::string_view kDiffusersKey = "lora_adapter_metadata";

// The fields that we follow, or that only say how it was trained or where its factors are. Any
// other that is switched on may be a variant.
constexpr std::string_view kKnownFields =
    "alpha_pattern auto_mapping corda_config astra_config decompose_both enable_lora "
    "ensure_weight_tying eva_config exclude_modules fan_in_fan_out inference_mode "
    "init_lora_weights "
    "init_weights layers_pattern layers_to_transform loftq_config lora_bias lora_ga_config "
    "merge_weights modules_to_save rank_dropout_scale rank_pattern runtime_config target_modules "
    "target_parameters trainable_token_indices use_dora use_effective_conv2d use_rslora";

// The other values of `init_lora_weights`, such as PiSSA, change the base's weights, so that the
// adapter does not fit the original base.
constexpr std::string_view kHarmlessInits = "gaussian eva orthogonal mica nora";

bool is_switched_on(std::string_view key, const Json& value) {
  return value.flag() == true || !value.items().empty() || !value.members().empty() ||
         (key.starts_with("use_") && value && value.flag() != false);
}

bool has_key(const Checkpoint& adapter, bool (*test)(std::string_view)) {
  return std::ranges::any_of(adapter.tensors, test, &Tensor::name);
}

}  // namespace

Settings::Settings(const Checkpoint& adapter) : name_(adapter.path) {
  const Metadata& metadata = adapter.metadata;
  if (const std::string* trained_on = metadata.find("ss_sd_model_name")) base_ = *trained_on;
  if (const auto alpha = llm::alpha_of_adapter(adapter)) {
    writer_ = Writer::llama_cpp;
    gguf_alpha_ = *alpha;
    return;
  }
  if (const std::string* text = metadata.find(kDiffusersKey)) {
    config_ = Json({name_, own_bytes(*text)}, adapter.origin.limits);
    writer_ = Writer::peft;
    is_in_metadata_ = true;
    return;
  }
  const bool is_mlx =
      has_key(adapter, [](std::string_view key) { return key.ends_with(".lora_a"); });
  const std::string file = adapter.files.empty() ? "" : base_name(adapter.files.front());
  const bool needs_config = is_mlx || file.starts_with("adapter_model.");
  // A config that merely lies beside a file of another kind is not its own.
  const bool has_peft_keys =
      has_key(adapter, [](std::string_view key) { return key.starts_with(kPeftPrefix); });
  if (needs_config || has_peft_keys || file.ends_with("adapters.safetensors")) {
    const llm::FolderReader folder(adapter);
    config_ = folder.json(kAdapterConfig);
    if (config_.exists()) name_ = folder.path_of(kAdapterConfig);
  }
  lacks_config_ = needs_config && !config_.exists();
  guesses_alpha_ = has_peft_keys && !config_.exists();
  if (!config_.exists()) return;
  writer_ = is_mlx || config_["fine_tune_type"] ? Writer::mlx : Writer::peft;
  base_ = config_[writer_ == Writer::mlx ? "model" : "base_model_name_or_path"].text().value_or("");
}

Error Settings::refusal(std::string_view key, const Json& value, std::string_view advice) const {
  return unsupported(
      name_,
      fmt::format("sets {} to {}, and this version cannot merge such an adapter", quote(key),
                  quote(value.text() ? std::string(value.text().value_or("")) : value.to_json())),
      {"unknown_adapter",
       std::string(advice.empty() ? "merge it with the library that trained it." : advice)});
}

void Settings::check() const {
  if (lacks_config_) {
    throw unsupported(name_, "has no adapter_config.json, which says how strong the adapter is",
                      {"adapter_config_missing", "put that file beside it."});
  }
  if (config_.exists() && !config_.is_object()) throw damaged(name_, "it is not a JSON object");
  if (writer_ == Writer::mlx) {
    const Json type = config_["fine_tune_type"];
    if (type && !has_word("lora dora full", type.text().value_or("")))
      throw refusal("fine_tune_type", type);
    return;
  }
  for (const auto& [name, value] : config_.members()) {
    const std::string_view key = name.substr(name.rfind('.') + 1);
    const auto text = value.text();
    if (key == "peft_type" && !has_word("LORA LOHA LOKR", text.value_or("")))
      throw refusal(key, value);
    if (key == "init_lora_weights" && text && !has_word(kHarmlessInits, lowercase(*text))) {
      throw refusal(key, value,
                    "it was trained on a base that this start had changed. PEFT's save_pretrained "
                    "makes a plain LoRA of it, given path_initial_model_for_weight_conversion.");
    }
    if (!has_word(kKnownFields, key) && is_switched_on(key, value)) throw refusal(key, value);
  }
}

Json Settings::field(std::string_view key, std::string_view module) const {
  const Json own = config_[join_name(module.substr(0, module.find('.')), key)];
  return own.exists() ? own : config_[key];
}

std::optional<double> Settings::number_for(const std::string& module, std::string_view key,
                                           std::string_view patterns) const {
  constexpr std::size_t kMostPatterns = 1 << 14;
  const std::string part = module.substr(0, module.find('.'));
  const bool has_part = config_[join_name(part, patterns)].exists();
  const auto [compiled, is_new] = patterns_.try_emplace(join_name(has_part ? part : "", patterns));
  for (const auto& [pattern, value] : (is_new ? field(patterns, module) : Json()).members()) {
    const auto regex =
        std::make_shared<RE2>(fmt::format(R"((?:.*\.)?(?:{}))", pattern), RE2::Quiet);
    if (!regex->ok() || compiled->second.size() == kMostPatterns)
      throw refusal(patterns, field(patterns, module),
                    "list a few plain names or simpler patterns.");
    compiled->second.emplace_back(regex, value);
  }
  const std::size_t start =
      module.starts_with(kPeftPrefix) ? kPeftPrefix.size() : (has_part ? part.size() + 1 : 0);
  const std::string path = module.substr(std::min(start, module.size()));
  const auto match = std::ranges::find_if(
      compiled->second, [&](const auto& each) { return RE2::FullMatch(path, *each.first); });
  const Json value = match != compiled->second.end() ? match->second : field(key, module);
  if (value.exists() && !std::isfinite(value.number().value_or(NAN)))
    throw damaged(name_,
                  fmt::format("its {} is {}, and not a number", key, quote(value.to_json())));
  return value.number();
}

std::optional<double> Settings::scale_of(const std::string& module, std::uint64_t rank) const {
  const auto size = static_cast<double>(rank);
  if (writer_ == Writer::llama_cpp) return gguf_alpha_ != 0 ? gguf_alpha_ / size : 1;
  if (writer_ == Writer::mlx) {
    const Json scale = config_["lora_parameters"]["scale"];
    if (!scale.number()) throw damaged(name_, "its lora_parameters have no scale");
    return scale.number();
  }
  // In a file of diffusers, a part may have no config.
  if (writer_ == Writer::other || (is_in_metadata_ && !field("r", module).exists()))
    return std::nullopt;
  const bool is_lycoris = has_word("LOHA LOKR", field("peft_type", module).text().value_or(""));
  const auto alpha = number_for(module, is_lycoris ? "alpha" : "lora_alpha", "alpha_pattern");
  const auto stated = number_for(module, "r", "rank_pattern");
  if (!alpha || !stated || *stated <= 0)
    throw damaged(name_, "it lacks the alpha or the rank of " + quote(module));
  if (rank != 0 && *stated != size) {
    throw damaged(name_,
                  fmt::format("it gives {} the rank {}, but its factors have {}", quote(module),
                              *stated, rank),
                  "the config and the weights may be of different adapters.");
  }
  return *alpha / (field("use_rslora", module).flag() == true ? std::sqrt(*stated) : *stated);
}

bool Settings::saves(std::string_view key) const {
  return std::ranges::any_of(config_["modules_to_save"].items(), [&](const Json& module) {
    return module.text() && key.find(fmt::format("{}.", module.text().value_or(""))) != key.npos;
  });
}

bool Settings::has_old_experts() const {
  static const RE2 version(R"(^(\d{1,4})\.(\d{1,4})\.(\d{1,4}))");
  std::array<int, 3> numbers{};
  const std::string text(config_["peft_version"].text().value_or(""));
  RE2::PartialMatch(text, version, numbers.data(), &numbers[1], &numbers[2]);
  return numbers < std::array{0, 19, 1};
}

std::optional<std::uint64_t> Settings::rank_of_experts() const {
  return config_["target_parameters"].items().empty() ? std::nullopt : config_["r"].count();
}

std::string Settings::base_as_argument() const {
  static const RE2 on_the_hub(R"([\w-][\w.-]*/[\w.-]+)");
  static const RE2 plain_path(R"([\w./][\w./-]*)");
  if (RE2::FullMatch(base_, on_the_hub)) return "hf://" + base_;
  return RE2::FullMatch(base_, plain_path) ? base_ : "BASE";
}

}  // namespace anyweights::adapters
