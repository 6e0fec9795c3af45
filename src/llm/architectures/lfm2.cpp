// Liquid's LFM2: short convolutions, with attention in some layers.

#include <algorithm>

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace lfm2 {
namespace {

Flags convolving_layers(const Config& config) {
  const auto kinds = layer_kinds(config, "conv full_attention");
  const Json listed = config["full_attn_idxs"];
  Flags convolves(config.layers(), static_cast<bool>(listed));
  for (const Json& index : listed.items()) {
    if (const std::uint64_t layer = index.count().value_or(kMostLayers); layer < convolves.size())
      convolves[layer] = false;
  }
  for (std::size_t i = 0; i < kinds.size(); ++i) convolves[i] = kinds[i] == "conv";
  return convolves;
}

std::uint64_t inner_size(const Config& config) {
  std::uint64_t size = config.count(config["block_ff_dim"] ? "block_ff_dim" : "intermediate_size");
  if (!config.is_on("block_auto_adjust_ff_dim")) return size;
  size = 2 * size / 3;
  if (!config["block_ffn_dim_multiplier"]) return size;
  const double scaled = config.positive("block_ffn_dim_multiplier") * static_cast<double>(size);
  const std::uint64_t multiple = config.count("block_multiple_of");
  return (static_cast<std::uint64_t>(std::min(scaled, 0x1p40)) + multiple - 1) / multiple *
         multiple;
}

void write_layers(const Config& config, Header& header) {
  Counts key_heads;
  for (const bool convolves : convolving_layers(config))
    key_heads.push_back(convolves ? 0 : config.count("num_key_value_heads"));
  header.set_counts(kKeyHeadsKey, key_heads);
  header.set_count(kInnerKey, inner_size(config));
}

void restore_layers(const Stored& stored, Fields& fields) {
  const Counts key_heads = stored.by_layer(kKeyHeadsKey);
  set_layer_kinds(fields, Flags(key_heads.begin(), key_heads.end()), kFull, "conv");
  fields.set_count("num_key_value_heads", std::max<std::uint64_t>(std::ranges::max(key_heads), 1));
  fields.set_count("intermediate_size", stored.count(kInnerKey).value_or(0));
  fields.set_flag("block_auto_adjust_ff_dim", false);
}

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t width = sizes.width;
  const Flags convolves = convolving_layers(config);
  const Shape kernel = {width, 1, config.count("conv_L_cache")};
  const Rules body = embedding_and_head(config, all);
  body.weight("token_embd_norm", "embedding_norm", {width});
  for (std::size_t i = 0; i < convolves.size(); ++i) {
    const Rules layer = body.layer(i);
    layer.weight("attn_norm", "operator_norm", {width});
    if (convolves[i]) {
      layer.weight("shortconv.in_proj", "conv.in_proj", {3 * width, width});
      layer.weight("shortconv.conv", "conv.conv", kernel, {reshaped(kernel, {width, kernel[2]})});
      layer.weight("shortconv.out_proj", "conv.out_proj", {width, width});
    } else {
      attention(layer.under("", "self_attn."), sizes, {.output = "out_proj"});
      layer.weight("attn_q_norm", "self_attn.q_layernorm", {sizes.head});
      layer.weight("attn_k_norm", "self_attn.k_layernorm", {sizes.head});
    }
    layer.weight("ffn_norm", "ffn_norm", {width});
    gated_feed_forward(layer.under("", "feed_forward."), width, inner_size(config),
                       {"w1", "w3", "w2"});
  }
}

}  // namespace
}  // namespace lfm2

void add_lfm2(Families& all) {
  all.texts.push_back({
      .model_type = "lfm2",
      .stem = "Lfm2",
      .gguf_name = "lfm2",
      .settings = basic_sizes() + Settings{head_size(),
                                           heads_fill_width(),
                                           rms_epsilon("norm_eps"),
                                           rope(),
                                           count("shortconv.l_cache", "conv_L_cache"),
                                           {lfm2::write_layers, lfm2::restore_layers}},
      .rules = lfm2::rules,
      .defaults = R"({"max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6,
                      "num_key_value_heads": 8, "tie_word_embeddings": true, "conv_L_cache": 3,
                      "block_multiple_of": 256, "block_ffn_dim_multiplier": 1,
                      "block_auto_adjust_ff_dim": true})",
      .assumed = R"({"conv_bias": [false], "block_use_swiglu": [true], "use_pos_enc": [true]})",
      .harmless =
          "intermediate_size block_dim block_ffn_dim_multiplier block_multiple_of block_norm_eps "
          "block_mlp_init_scale block_out_init_scale block_use_xavier_init conv_dim conv_dim_out "
          "conv_use_xavier_init num_heads tie_embedding",
  });
}

}  // namespace anyweights::llm
