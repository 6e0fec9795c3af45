// Idefics3 and SmolVLM: SigLIP before a Llama.

#include <fmt/format.h>

#include "llm/architectures/list.h"
#include "llm/architectures/vision.h"

namespace anyweights::llm {
namespace idefics3 {
namespace {

void tower_rules(const Config& config, const Rules& all) {
  const TowerSizes sizes(config);
  const std::uint64_t factor = config.count("model:scale_factor");
  siglip(config, all.under("", "model.vision_model."));
  all.weight("mm.model.fc", "model.connector.modality_projection.proj",
             {sizes.text_width, sizes.width * factor * factor});
}

// An image is scaled to this, and then cut into squares.
void write_longest_edge(const Config& config, Header& header) {
  const std::uint64_t square = config.count("image_size");
  config.require(
      config["processor:max_image_size"]["longest_edge"].count().value_or(square) == square,
      "processor:max_image_size", "the tower's image_size");
  const bool splits = config["processor:do_image_splitting"].flag() != false;
  header.set_count(
      "vision.preproc_image_size",
      splits ? config["processor:size"]["longest_edge"].count().value_or(square) : square);
}

void restore_longest_edge(const Stored& stored, Fields& fields) {
  for (const auto& [field, key] : {std::pair("processor:size", "vision.preproc_image_size"),
                                   {"processor:max_image_size", "vision.image_size"}}) {
    if (const auto edge = stored.count(key); edge && !fields.contains(field))
      fields.set(field, fmt::format(R"({{"longest_edge": {}}})", *edge));
  }
}

Multimodal whole(std::string_view model_type, std::string_view stem, std::string_view tower_type) {
  return {
      .model_type = model_type,
      .stem = stem,
      .text_types = "llama",
      .text_prefix = "model.text_model.",
      .vision_parts = "vision_model. connector.",
      .fields =
          "scale_factor pixel_shuffle_factor perceiver_config use_resampler qk_layer_norms "
          "use_reentrant_checkpointing",
      .tower =
          Architecture{
              .model_type = tower_type,
              .gguf_name = "idefics3",
              .settings = tower_settings() + Settings{image_size(),
                                                      tower_epsilon("layer_norm_eps"),
                                                      uneven_feed_forward(),
                                                      count(kScaleFactorKey, "model:scale_factor"),
                                                      {write_longest_edge, restore_longest_edge}},
              .rules = tower_rules,
              .defaults =
                  merged(kSiglipDefaults, R"({"hidden_size": 1152, "num_attention_heads": 16,
                                                  "patch_size": 32, "model:scale_factor": 2})"),
              .harmless = "size max_image_size use_base_siglip",
          },
  };
}

}  // namespace
}  // namespace idefics3

void add_idefics3(Families& all) {
  all.multimodals.push_back(idefics3::whole("idefics3", "Idefics3", "idefics3_vision"));
  all.multimodals.push_back(idefics3::whole("smolvlm", "SmolVLM", "smolvlm_vision"));
}

}  // namespace anyweights::llm
