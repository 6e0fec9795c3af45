#include "llm/tower.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/audit.h"
#include "llm/header.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

const Architecture& tower_of(const std::string& name, const Multimodal* whole) {
  if (whole != nullptr && whole->tower) return *whole->tower;
  throw unsupported(name,
                    whole == nullptr ? "is of a model with no vision tower"
                                     : fmt::format("has a vision tower that is not converted: {}",
                                                   whole->obstacle),
                    {"option_does_not_apply", "leave out " + option("mmproj") + "."});
}

// The ids of the tokens that the tower's defaults name as "token:TEXT".
Json ids_of_tokens(const Architecture& tower, const Metadata& text) {
  const auto* tokens = gguf::find_texts(text, "tokenizer.ggml.tokens");
  Fields named;
  named.fill_from(Json::parse(tower.defaults));
  Fields ids;
  for (const auto& [token, usual] : named.take("token:").parsed().members()) {
    if (tokens == nullptr) break;
    if (const auto found = std::ranges::find(*tokens, token); found != tokens->end())
      ids.set_count(token, static_cast<std::uint64_t>(found - tokens->begin()));
  }
  return ids.parsed();
}

}  // namespace

bool is_part_of(std::string_view name, std::string_view parts) {
  return std::ranges::any_of(
      words_of(parts), [&](std::string_view start) { return plain_name(name).starts_with(start); });
}

Checkpoint tower_to_gguf(const Checkpoint& weights, const Config& config, const Metadata& text) {
  const Multimodal* whole = config.multimodal();
  const Architecture& architecture = tower_of(config.name(), whole);
  const FolderReader folder(weights);
  Config own(config.name(), architecture, {config["vision_config"]});
  Fields width;
  width.set_count("hidden_size", config.count("hidden_size"));
  own.attach("model", {width.parsed(), config.levels().back(), config.levels().front()});
  const Json processor = folder.json("processor_config.json");
  own.attach("processor",
             {processor["image_processor"], folder.json("preprocessor_config.json"), processor});
  own.attach("token", {ids_of_tokens(architecture, text)});

  Checkpoint tower = header_of(own);
  const Translation translation = translate_tower(weights.tensors, own, *whole);
  translation.require_whole(weights.path, architecture);
  translation.note_left_out(tower.notes);
  account_for_fields(own, tower.notes);
  tower.tensors = translation.tensors;
  if (find_multimodal(tower, &config.architecture()) != whole)
    tower.metadata.set(kModelTypeKey, std::string(whole->model_type));
  for (const Metadata::Entry& entry : text.entries) {
    if (entry.key == kNameKey || entry.key.starts_with("general.license"))
      tower.metadata.set(entry);
  }
  return tower;
}

const Multimodal* find_multimodal(const Checkpoint& tower, const Architecture* text) {
  if (architecture_name(tower.metadata) != kTowerArchitecture) return nullptr;
  const Stored stored(tower);
  const std::string_view projector = stored.text(
      stored.text("projector_type").empty() ? "vision.projector_type" : "projector_type");
  const std::string* model_type = tower.metadata.find(kModelTypeKey);
  for (const Multimodal& whole : families().multimodals) {
    if (whole.tower && whole.tower->gguf_name == projector &&
        (model_type == nullptr || *model_type == whole.model_type) &&
        (text == nullptr || has_word(whole.text_types, text->model_type)))
      return &whole;
  }
  return nullptr;
}

Fields restore_tower_fields(const Checkpoint& tower, const Multimodal& whole) {
  return restore_fields(tower, tower_of(tower.path, &whole));
}

Config tower_config(const std::string& name, const Multimodal& whole, const Json& fields) {
  return {name, tower_of(name, &whole), {fields}};
}

Translation translate_tower(std::span<const Tensor> tensors, const Config& config,
                            const Multimodal& whole) {
  Translation translation = to_gguf_tensors(tensors, plan_of(config), config);
  std::erase_if(translation.unmapped,
                [&](const Tensor& tensor) { return !is_part_of(tensor.name, whole.vision_parts); });
  return translation;
}

}  // namespace anyweights::llm
