#include "transform/adapters/names.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "transform/adapters/settings.h"

namespace anyweights::adapters {
namespace {

using NamePairs = std::pair<std::string_view, std::string_view>;

// How names start in adapters, pipelines and single files, and the network that they are then in.
constexpr auto kNetworks = std::to_array<NamePairs>({
    {"lora_unet_", "denoiser"},
    {"lora_transformer_", "denoiser"},
    {"unet.", "denoiser"},
    {"unet/", "denoiser"},
    {"transformer/", "denoiser"},
    {"diffusion_model.", "denoiser"},
    {"model.diffusion_model.", "denoiser"},
    {"lora_te_", "text"},
    {"lora_te1_", "text"},
    {"text_encoder.", "text"},
    {"text_encoder/", "text"},
    {"cond_stage_model.transformer.", "text"},
    {"conditioner.embedders.0.transformer.", "text"},
    {"text_encoders.clip_l.transformer.", "text"},
    {"lora_te2_", "second text"},
    {"text_encoder_2.", "second text"},
    {"text_encoder_2/", "second text"},
    {"text_encoders.clip_g.transformer.", "second text"},
    {"lora_te3_", "third text"},
    {"text_encoder_3.", "third text"},
    {"text_encoder_3/", "third text"},
    {"text_encoders.t5xxl.transformer.", "third text"},
    {"lycoris_", ""},
});

// Modules that only wrap others, and come and go between a file and a class.
constexpr std::string_view kWrappers =
    "base_model model language_model text_model transformer module state_dict _orig_mod "
    "_checkpoint_wrapped_module _fsdp_wrapped_module";

// transformers renames these as it loads them.
constexpr auto kRenamed = std::to_array<NamePairs>(
    {{"block_sparse_moe", "mlp"}, {"w1", "gate_proj"}, {"w2", "down_proj"}, {"w3", "up_proj"}});

NamePairs split_network(std::string_view name) {
  if (name.starts_with("state_dict.")) name.remove_prefix(name.find('.') + 1);
  for (const auto& [start, network] : kNetworks) {
    if (name.starts_with(start)) return {network, name.substr(start.size())};
  }
  return {{}, name};
}

std::string flattened(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

}  // namespace

std::string without_peft_wrappers(std::string key) {
  static const RE2 wrapper(R"(\.(base_layer|token_adapter|modules_to_save\.[^.]+)\b)");
  if (key.starts_with(kPeftPrefix)) key.erase(0, kPeftPrefix.size());
  RE2::GlobalReplace(&key, wrapper, "");
  return key;
}

BaseNames::BaseNames(std::span<const Tensor> tensors, std::string model_type)
    : model_type_(std::move(model_type)), ties_(find_ties(tensors)) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    names_.push_back(tensors[i].name);
    exact_.emplace(tensors[i].name, i);
    const auto [network, rest] = split_network(tensors[i].name);
    for (const std::string& form : std::set{flattened(std::string(rest)), plain(rest)})
      flat_.emplace(form, Entry{network, i});
  }
}

std::string BaseNames::plain(std::string_view name) const {
  constexpr std::string_view kFlatWrapper = "text_model_";
  if (name.starts_with(kFlatWrapper)) name.remove_prefix(kFlatWrapper.size());
  std::string kept;
  while (!name.empty()) {
    std::string_view word = name.substr(0, name.find('.'));
    name.remove_prefix(std::min(name.size(), word.size() + 1));
    // At the start, it is what tells the two halves of CLIP apart.
    const bool is_inner_vision = word == "vision_model" && !kept.empty();
    const bool is_renamed_body = word == "backbone" && model_type_ == "nemotron_h";
    if (has_word(kWrappers, word) || word == model_type_ || is_inner_vision || is_renamed_body)
      continue;
    const auto* renamed = std::ranges::find(kRenamed, word, &NamePairs::first);
    if (renamed != kRenamed.end()) word = renamed->second;
    kept.append(kept.empty() ? "" : "_").append(word);
  }
  return kept;
}

std::optional<std::size_t> BaseNames::find(const std::string& key) const {
  const std::string name = without_peft_wrappers(key);
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const auto [network, rest] = split_network(name);
  std::optional<std::size_t> match;
  for (auto [entry, end] = flat_.equal_range(plain(rest)); entry != end; ++entry) {
    const auto& [its_network, index] = entry->second;
    if (!network.empty() && !its_network.empty() && network != its_network) continue;
    if (match && ties_[*match] != ties_[index]) {
      throw unsupported(
          "the adapter's " + quote(key),
          fmt::format("fits both {} and {}", quote(names_[*match]), quote(names_[index])),
          {"adapter_does_not_fit", "choose the part that it is for, with " + option("root") + "."});
    }
    match = match.value_or(index);
  }
  return match;
}

}  // namespace anyweights::adapters
