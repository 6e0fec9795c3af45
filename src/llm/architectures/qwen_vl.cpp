// Qwen2.5-VL and Qwen3-VL, and their towers.

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "llm/architectures/list.h"
#include "llm/architectures/qwen.h"
#include "llm/architectures/vision.h"

namespace anyweights::llm {
namespace qwen_vl {
namespace {

constexpr const char* kTowerAliases =
    R"({"num_attention_heads": "num_heads", "num_hidden_layers": "depth"})";
constexpr const char* kTowerAssumed = R"({"spatial_merge_size": [2], "temporal_patch_size": [2]})";
constexpr std::string_view kDeepField = "deepstack_visual_indexes";
constexpr std::string_view kDeepKey = "vision.is_deepstack_layers";

// A still image is two equal frames, and llama.cpp has a convolution for each.
void patch_embedding(const TowerSizes& sizes, const Rules& tower) {
  const Changes flat = {reshaped({sizes.width, 3, 1, sizes.patch, sizes.patch},
                                 {sizes.width, 3, sizes.patch, sizes.patch})};
  tower.split("patch_embed.proj.weight", {sizes.width, 3, 2, sizes.patch, sizes.patch}, 2,
              {{"v.patch_embd.weight", 1, flat}, {"v.patch_embd.weight.1", 1, flat}});
}

Setting output_width() {
  return {[](const Config& config, Header&) {
            config.require(config.count("out_hidden_size") == config.count("model:hidden_size"),
                           "out_hidden_size");
          },
          count("vision.projection_dim", "out_hidden_size").restore};
}

void qwen2_5_tower_rules(const Config& config, const Rules& all) {
  const TowerSizes sizes(config);
  const std::uint64_t width = sizes.width;
  const Rules tower = all.under("", "visual.");
  patch_embedding(sizes, tower);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = tower.layer(i, "blocks", "v.blk");
    layer.weight("ln1", "norm1", {width});
    layer.split("attn.qkv.weight", {3 * width, width}, 0,
                {{"attn_q.weight", width}, {"attn_k.weight", width}, {"attn_v.weight", width}});
    layer.split("attn.qkv.bias", {3 * width}, 0,
                {{"attn_q.bias", width}, {"attn_k.bias", width}, {"attn_v.bias", width}});
    layer.weight_and_bias("attn_out", "attn.proj", {width, width}, true);
    layer.weight("ln2", "norm2", {width});
    gated_feed_forward(layer.under("", "mlp."), width, sizes.inner, {.has_bias = true});
  }
  tower.weight("v.post_ln", "merger.ln_q", {width});
  tower.weight_and_bias("mm.0", "merger.mlp.0", {4 * width, 4 * width}, true);
  tower.weight_and_bias("mm.2", "merger.mlp.2", {sizes.text_width, 4 * width}, true);
}

// They must rise, and lie within the tower.
Counts listed_layers(const Config& config, std::string_view field) {
  Counts layers;
  for (const Json& item : config[field].items()) {
    const std::uint64_t layer = item.count().value_or(kMostLayers);
    config.require(layer < config.layers() && (layers.empty() || layer > layers.back()), field);
    layers.push_back(layer);
  }
  return layers;
}

void write_full_layers(const Config& config, Header& header) {
  constexpr std::uint64_t kNominalImage = 560;  // Images of any size are taken.
  const Counts full = listed_layers(config, "fullatt_block_indexes");
  const std::uint64_t period = full.empty() ? config.layers() + 1 : full[0] + 1;
  config.require(
      full.size() == config.layers() / period &&
          std::ranges::all_of(full, [&](std::uint64_t layer) { return (layer + 1) % period == 0; }),
      "fullatt_block_indexes");
  header.set_count("vision.n_wa_pattern", period);
  header.set_count("vision.image_size", kNominalImage);
}

void restore_full_layers(const Stored& stored, Fields& fields) {
  const std::uint64_t period =
      std::max<std::uint64_t>(stored.count("vision.n_wa_pattern").value_or(1), 1);
  const std::uint64_t layers =
      std::min(stored.count("vision.block_count").value_or(0), kMostLayers);
  Counts full;
  for (std::uint64_t layer = period - 1; layer < layers; layer += period) full.push_back(layer);
  fields.set_counts("fullatt_block_indexes", full);
}

Architecture qwen2_5_tower() {
  return {
      .model_type = "qwen2_5_vl_vision",
      .gguf_name = "qwen2.5vl_merger",
      .settings = tower_settings() + Settings{fixed_tower_epsilon(1e-6),
                                              tower_rope(10000),
                                              output_width(),
                                              uneven_feed_forward(),
                                              {write_full_layers, restore_full_layers},
                                              kept("tokens_per_second")},
      .rules = qwen2_5_tower_rules,
      .defaults = R"({"num_hidden_layers": 32, "hidden_act": "silu", "intermediate_size": 3420,
                      "num_attention_heads": 16, "patch_size": 14, "out_hidden_size": 3584,
                      "fullatt_block_indexes": [7, 15, 23, 31]})",
      .assumed = merged(kTowerAssumed, R"({"window_size": [112]})"),
      .aliases = kTowerAliases,
      .harmless = "in_chans spatial_patch_size",
  };
}

void qwen3_tower_rules(const Config& config, const Rules& all) {
  const TowerSizes sizes(config);
  const std::uint64_t width = sizes.width;
  const Rules tower = all.under("", "model.visual.");
  patch_embedding(sizes, tower);
  tower.add("v.patch_embd.bias", "patch_embed.proj.bias", {width});
  tower.weight("v.position_embd", "pos_embed", {config.count("num_position_embeddings"), width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = tower.layer(i, "blocks", "v.blk");
    layer.weight_and_bias("ln1", "norm1", {width}, true);
    layer.weight_and_bias("attn_qkv", "attn.qkv", {3 * width, width}, true);
    layer.weight_and_bias("attn_out", "attn.proj", {width, width}, true);
    layer.weight_and_bias("ln2", "norm2", {width}, true);
    layer.weight_and_bias("ffn_up", "mlp.linear_fc1", {sizes.inner, width}, true);
    layer.weight_and_bias("ffn_down", "mlp.linear_fc2", {width, sizes.inner}, true);
  }
  std::size_t index = 0;
  for (const std::uint64_t layer : listed_layers(config, kDeepField)) {
    const Rules merger = tower.under(fmt::format("v.deepstack.{}.", layer),
                                     fmt::format("deepstack_merger_list.{}.", index++));
    merger.weight_and_bias("norm", "norm", {4 * width}, true);
    merger.weight_and_bias("fc1", "linear_fc1", {4 * width, 4 * width}, true);
    merger.weight_and_bias("fc2", "linear_fc2", {sizes.text_width, 4 * width}, true);
  }
  tower.weight_and_bias("v.post_ln", "merger.norm", {width}, true);
  tower.weight_and_bias("mm.0", "merger.linear_fc1", {4 * width, 4 * width}, true);
  tower.weight_and_bias("mm.2", "merger.linear_fc2", {sizes.text_width, 4 * width}, true);
}

void write_qwen3_tower(const Config& config, Header& header) {
  const std::uint64_t positions = config.count("num_position_embeddings");
  const auto side = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(positions)));
  config.require(side * side == positions, "num_position_embeddings", "a square");
  header.set_count("vision.image_size", side * config.count("patch_size"));
  header.set_count("vision.spatial_merge_size", 2);
  Flags is_deep(config.layers());
  for (const std::uint64_t layer : listed_layers(config, kDeepField)) is_deep[layer] = true;
  header.set_flags(kDeepKey, is_deep);
}

void restore_qwen3_tower(const Stored& stored, Fields& fields) {
  fields.set_count("num_position_embeddings", stored.rows("v.position_embd.weight"));
  const Counts is_deep = stored.counts(kDeepKey);
  Counts layers;
  for (std::size_t i = 0; i < is_deep.size(); ++i) {
    if (is_deep[i] != 0) layers.push_back(i);
  }
  fields.set_counts(kDeepField, layers);
}

// The first layers of the text model each take further features of an image.
Setting deep_layers() {
  return {[](const Config& config, Header& header) {
    const Json tower = config["vision_config"];
    if (tower)
      header.set_count("n_deepstack_layers",
                       tower[kDeepField] ? tower[kDeepField].items().size() : 3);
  }};
}

}  // namespace
}  // namespace qwen_vl

Architecture qwen3_tower(std::string_view model_type, std::string_view usual_deep_layers) {
  return {
      .model_type = model_type,
      .gguf_name = "qwen3vl_merger",
      .settings =
          tower_settings() + Settings{fixed_tower_epsilon(1e-6),
                                      tower_rope(10000),
                                      qwen_vl::output_width(),
                                      {qwen_vl::write_qwen3_tower, qwen_vl::restore_qwen3_tower}},
      .rules = qwen_vl::qwen3_tower_rules,
      .defaults = merged(
          R"({"hidden_act": "gelu_pytorch_tanh", "patch_size": 16, "num_position_embeddings": 2304})",
          fmt::format(R"({{"{}": {}}})", qwen_vl::kDeepField, usual_deep_layers)),
      .assumed = qwen_vl::kTowerAssumed,
      .aliases = qwen_vl::kTowerAliases,
  };
}

void add_qwen_vl(Families& all) {
  const Settings text = decoder_sizes() + Settings{causality(), rope({.has_sections = true})};
  const char* qwen3_defaults = R"({"max_position_embeddings": 128000, "rms_norm_eps": 1e-6,
                                   "rope_theta": 5e5, "mrope_section": [24, 20, 20]})";
  all.texts.push_back({
      .model_type = "qwen2_5_vl_text",
      .stem = "Qwen2_5_VL",
      .gguf_name = "qwen2vl",
      .settings = text + Settings{heads_fill_width()},
      .rules = qwen2_rules,
      .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                      "num_key_value_heads": 8, "mrope_section": [16, 24, 24]})",
      .assumed = kSilu,
      .harmless = kUnusedWindow,
      .alone_as = "qwen2",
  });
  all.texts.push_back({
      .model_type = "qwen3_vl_text",
      .stem = "Qwen3VL",
      .gguf_name = "qwen3vl",
      .settings = text + Settings{qwen_vl::deep_layers()},
      .rules = [](const Config& config,
                  const Rules& rules) { qwen3_rules(config, rules, Network::dense); },
      .defaults = merged(qwen3_defaults, R"({"head_dim": 128})"),
      .assumed = kSilu,
      .alone_as = "qwen3",
  });
  all.texts.push_back({
      .model_type = "qwen3_vl_moe_text",
      .stem = "Qwen3VLMoe",
      .gguf_name = "qwen3vlmoe",
      .settings = text + expert_counts() + Settings{expert_length(), qwen_vl::deep_layers()},
      .rules = [](const Config& config,
                  const Rules& rules) { qwen3_rules(config, rules, Network::fused_experts); },
      .defaults = qwen3_defaults,
      .assumed = kAllSparse,
      .aliases = kQwenAliases,
      .harmless = kUnusedWindow,
      .alone_as = "qwen3_moe",
  });
  all.multimodals.push_back({.model_type = "qwen2_5_vl",
                             .stem = "Qwen2_5_VL",
                             .text_types = "qwen2_5_vl_text",
                             .text_prefix = "model.",
                             .vision_parts = "visual.",
                             .tower = qwen_vl::qwen2_5_tower()});
  all.multimodals.push_back({.model_type = "qwen3_vl",
                             .stem = "Qwen3VL",
                             .text_types = "qwen3_vl_text",
                             .vision_parts = "visual.",
                             .tower = qwen3_tower("qwen3_vl_vision", "[8, 16, 24]")});
  all.multimodals.push_back({.model_type = "qwen3_vl_moe",
                             .stem = "Qwen3VLMoe",
                             .text_types = "qwen3_vl_moe_text",
                             .vision_parts = "visual.",
                             .tower = qwen3_tower("qwen3_vl_moe_vision", "[8, 16, 24]")});
}

}  // namespace anyweights::llm
