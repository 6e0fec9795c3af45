// Gemma 3n. llama.cpp has most of its sizes built in.

#include <algorithm>
#include <tuple>

#include "llm/architectures/gemma.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace gemma3n {
namespace {

constexpr std::uint64_t kStreams = 4;
constexpr std::uint64_t kLaurelRank = 64;
constexpr std::uint64_t kSparseLayers = 10;
constexpr std::uint64_t kLayersWithKeys = 20;

Flags sliding_layers(const Config& config) {
  return all_but_every(period_of(config, kSliding, "", 5), config.layers());
}

Counts inner_sizes(const Config& config) {
  if (!config["intermediate_size"].is_list()) {
    Counts same(config.layers(), config.count("intermediate_size"));
    return same;
  }
  Counts sizes;
  for (const Json& size : config["intermediate_size"].items())
    sizes.push_back(size.count().value_or(0));
  config.require(
      sizes.size() == config.layers() && std::ranges::count(sizes, sizes[0]) == std::ssize(sizes),
      "intermediate_size", "one size for all layers");
  return sizes;
}

void write_layers(const Config& config, Header& header) {
  const std::uint64_t layers = config.layers();
  config.require(
      first_sharing_layer(config, sliding_layers(config)) == std::min(layers, kLayersWithKeys),
      "num_kv_shared_layers", "all but the first 20");
  const std::vector<Json> sparsity = config["activation_sparsity_pattern"].items();
  config.require(!sparsity.empty() || layers > kSparseLayers, "activation_sparsity_pattern");
  for (std::size_t i = 0; i < sparsity.size(); ++i) {
    config.require(sparsity[i].number() == (i < kSparseLayers ? 0.95 : 0),
                   "activation_sparsity_pattern", "0.95 in the first ten layers");
  }
  header.set_by_layer(kInnerKey, inner_sizes(config));
  header.set_count("attention.shared_kv_layers", config.count_or_zero("num_kv_shared_layers"));
  header.set_count("embedding_length_per_layer_input", config.count("hidden_size_per_layer_input"));
  header.set_count("altup.num_inputs", kStreams);
  header.set_count("altup.active_idx", 0);
}

void restore_layers(const Stored& stored, Fields& fields) {
  fields.set_count("intermediate_size", stored.by_layer(kInnerKey).front());
  fields.set_count("num_kv_shared_layers",
                   stored.layers() - std::min(stored.layers(), kLayersWithKeys));
  std::string sparsity;
  for (std::uint64_t i = 0; i < stored.layers(); ++i)
    sparsity.append(i == 0 ? "[" : ", ").append(i < kSparseLayers ? "0.95" : "0.0");
  fields.set("activation_sparsity_pattern", sparsity + "]");
  fields.set_count("vocab_size_per_layer_input", stored.rows("per_layer_token_embd.weight"));
}

// A layer that reuses another's keys and values needs no K or V weights, but llama.cpp loads them.
void shared_attention(const Sizes& sizes, const Rules& module) {
  module.weight("attn_q", "q_proj", {sizes.queries(), sizes.width});
  module.weight("attn_output", "o_proj", {sizes.width, sizes.queries()});
  module.weight("attn_q_norm", "q_norm", {sizes.head});
  for (const auto& [gguf, hub, shape] :
       {std::tuple("attn_k", "k_proj", Shape{sizes.keys(), sizes.width}),
        {"attn_v", "v_proj", {sizes.keys(), sizes.width}},
        {"attn_k_norm", "k_norm", {sizes.head}}}) {
    Rule& stored = module.weight(gguf, hub, shape);
    stored.is_optional = stored.is_one_way = true;
    module.fill(std::string(gguf) + ".weight", shape);
  }
}

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t width = sizes.width;
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {width});
  body.weight("altup_proj", "altup_projections.*", {kStreams - 1, width, width});
  body.weight("altup_unembd_proj", "altup_unembed_projections.*", {kStreams - 1, width, width});
  per_layer_embedding(config, body);
  const Counts inner = inner_sizes(config);
  for (std::uint64_t i = 0; i < inner.size(); ++i) {
    const Rules layer = body.layer(i);
    four_norms(layer, width);
    if (i < kLayersWithKeys) {
      attention(layer.under("", "self_attn."), sizes);
      head_norms(layer.under("", "self_attn."), sizes.head);
    } else {
      shared_attention(sizes, layer.under("", "self_attn."));
    }
    gated_feed_forward(layer.under("", "mlp."), width, inner[i]);
    per_layer_input(config, layer);
    const Rules streams = layer.under("altup_", "altup.");
    streams.weight("correct_coef", "correction_coefs", {kStreams, kStreams});
    streams.add("correct_scale.weight", "correct_output_scale", {width});
    streams.weight("predict_coef", "prediction_coefs", {kStreams * kStreams, kStreams});
    streams.weight("router", "modality_router", {kStreams, width});
    streams.weight("router_norm", "router_norm", {width});
    const Rules laurel = layer.under("laurel_", "laurel.");
    laurel.weight("l", "linear_left", {kLaurelRank, width});
    laurel.weight("r", "linear_right", {width, kLaurelRank});
    laurel.weight("post_norm", "post_laurel_norm", {width});
  }
}

}  // namespace
}  // namespace gemma3n

void add_gemma3n(Families& all) {
  all.texts.push_back({
      .model_type = "gemma3n_text",
      .stem = "Gemma3n",
      .gguf_name = "gemma3n",
      .settings = basic_sizes() + windows(5, "") +
                  Settings{key_heads(),
                           head_size(),
                           rms_epsilon(),
                           rope({.kinds = "default linear", .local = Rope::Local::own_base}),
                           {gemma3n::write_layers, gemma3n::restore_layers},
                           kept("vocab_size_per_layer_input")},
      .rules = gemma3n::rules,
      .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "head_dim": 256,
                      "hidden_size": 2048, "intermediate_size": 16384, "num_hidden_layers": 35,
                      "num_attention_heads": 8, "num_key_value_heads": 2, "sliding_window": 512,
                      "tie_word_embeddings": true, "rope_theta": 1e6, "rope_local_base_freq": 10000,
                      "vocab_size": 262400, "vocab_size_per_layer_input": 262144,
                      "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 15})",
      .assumed = merged(kGemmaGelu, R"({"final_logit_softcapping": [30.0], "laurel_rank": [64],
                                        "altup_active_idx": [0], "altup_correct_scale": [true],
                                        "altup_num_inputs": [4], "hidden_size_per_layer_input": [256]})"),
      .harmless = "altup_coef_clip altup_lr_multiplier query_pre_attn_scalar",
      .unadapted = "altup_router altup_proj altup_unembd_proj per_layer_model_proj",
  });
  all.multimodals.push_back({
      .model_type = "gemma3n",
      .stem = "Gemma3n",
      .text_types = "gemma3n_text",
      .vision_parts = "vision_tower. embed_vision.",
      .audio_parts = "audio_tower. embed_audio.",
      .fields = "audio_soft_tokens_per_image vision_soft_tokens_per_image",
      .usually_ties = true,
      .obstacle = "transformers embeds the token after a picture with weights that llama.cpp has "
                  "no place for",
  });
}

}  // namespace anyweights::llm
