// Ministral 3, and Mistral 3 with its tower, which is that of Pixtral.

#include "llm/architectures/list.h"
#include "llm/architectures/vision.h"

namespace anyweights::llm {
namespace mistral3 {
namespace {

void text_rules(const Config& config, const Rules& all) {
  llama_like(config, all, {.interleaves = true});
}

void tower_rules(const Config& config, const Rules& all) {
  const TowerSizes sizes(config);
  const Rules tower = all.under("", "vision_tower.");
  tower.weight("v.patch_embd", "patch_conv", {sizes.width, 3, sizes.patch, sizes.patch});
  tower.weight("v.pre_ln", "ln_pre", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = tower.layer(i, "transformer.layers", "v.blk");
    layer.weight("ln1", "attention_norm", {sizes.width});
    tower_attention(layer.under("", "attention."), sizes.width, {.interleaves = true}, sizes.head);
    layer.weight("ln2", "ffn_norm", {sizes.width});
    gated_feed_forward(layer.under("", "feed_forward."), sizes.width, sizes.inner);
  }
  const Rules projector = all.under("mm.", "multi_modal_projector.");
  const std::uint64_t merged = config.count("model:spatial_merge_size");
  const bool has_bias = config.is_on("model:multimodal_projector_bias");
  projector.weight("input_norm", "norm", {sizes.width});
  projector.weight("patch_merger", "patch_merger.merging_layer",
                   {sizes.width, sizes.width * merged * merged});
  projector.weight_and_bias("1", "linear_1", {sizes.text_width, sizes.width}, has_bias);
  projector.weight_and_bias("2", "linear_2", {sizes.text_width, sizes.text_width}, has_bias);
  // llama.cpp ends each row of patches with this token by itself.
  all.add("v.token_embd.img_break", "embed_tokens.weight", {kAnyRows, sizes.text_width},
          {row_taken(config.count_or_zero("token:[IMG_BREAK]"))})
      .is_one_way = true;
}

Architecture tower() {
  return {
      .model_type = "pixtral",
      .gguf_name = "pixtral",
      .settings = tower_settings() +
                  Settings{image_size(), fixed_tower_epsilon(1e-5), tower_rope(10000),
                           count("vision.spatial_merge_size", "model:spatial_merge_size"),
                           shown_by("model:multimodal_projector_bias", "mm.1.bias"),
                           kept("token:[IMG_BREAK]")},
      .rules = tower_rules,
      .defaults = R"({"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24,
                      "num_attention_heads": 16, "image_size": 1024, "patch_size": 16,
                      "hidden_act": "gelu", "model:spatial_merge_size": 2, "token:[IMG_BREAK]": 12})",
      .assumed = R"({"model:projector_hidden_act": ["gelu"], "model:vision_feature_layer": [-1]})",
  };
}

}  // namespace
}  // namespace mistral3

void add_mistral3(Families& all) {
  all.texts.push_back({
      .model_type = "ministral3",
      .stem = "Ministral3",
      .gguf_name = "mistral3",
      .settings = decoder_sizes() +
                  Settings{causality(), ignored_window(), rope({.yarn = Rope::Yarn::mistral})},
      .rules = mistral3::text_rules,
      .defaults = R"({"max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "head_dim": 128,
                      "num_key_value_heads": 8, "rope_parameters": {
                        "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
                        "mscale_all_dim": 1, "original_max_position_embeddings": 16384,
                        "llama_4_scaling_beta": 0.1}})",
      .assumed = kSilu,
  });
  all.multimodals.push_back({
      .model_type = "mistral3",
      .stem = "Mistral3",
      .text_types = "mistral ministral3",
      .text_prefix = "language_model.model.",
      .head_prefix = "language_model.",
      .vision_parts = "vision_tower. multi_modal_projector.",
      .fields =
          "spatial_merge_size multimodal_projector_bias projector_hidden_act vision_feature_layer",
      .usually_ties = true,
      .tower = mistral3::tower(),
  });
}

}  // namespace anyweights::llm
