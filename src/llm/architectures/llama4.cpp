// Llama 4.

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace llama4 {
namespace {

void text_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t count = config.count("num_local_experts");
  const std::uint64_t inner = config.count("intermediate_size");
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    const Rules network = layer.under("", "feed_forward.");
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes);
    if ((i + 1) % config.count("interleave_moe_layer_step") != 0) {
      gated_feed_forward(network, sizes.width, config.count("intermediate_size_mlp"));
      continue;
    }
    network.weight("ffn_gate_inp", "router", {count, sizes.width});
    transposed_experts(network, count, sizes.width, inner);
    experts(network, count, sizes.width, inner);  // Quantized folders have them one by one.
    gated_feed_forward(network.under("", "shared_expert."), sizes.width, inner,
                       {.ending = "_shexp"});
  }
}

// llama.cpp normalizes queries and keys except in Maverick, which it recognizes by its 128 experts.
constexpr std::uint64_t kExpertsOfMaverick = 128;

void check_layers(const Config& config, Header& /*header*/) {
  config.require(
      config.is_on("use_qk_norm") == (config.count("num_local_experts") != kExpertsOfMaverick),
      "use_qk_norm");
  config.require(config.is_on("attn_temperature_tuning"), "attn_temperature_tuning", "true");
  config.require(period_of(config, "chunked_attention", "no_rope_layer_interval", 4) == 4,
                 "layer_types");
  const std::vector<Json> uses_rope = config["no_rope_layers"].items();
  for (std::size_t i = 0; i < uses_rope.size(); ++i)
    config.require(uses_rope[i].count() == ((i + 1) % 4 == 0 ? 0 : 1), "no_rope_layers");
  const std::uint64_t step = config.count("interleave_moe_layer_step");
  const Json listed = config["moe_layers"];
  config.require(!listed || listed.items().size() == config.layers() / step, "moe_layers");
  std::uint64_t next = step - 1;
  for (const Json& index : listed.items()) {
    config.require(index.count() == next, "moe_layers");
    next += step;
  }
}

void restore_norm(const Stored& stored, Fields& fields) {
  fields.set_flag("use_qk_norm", stored.count("expert_count") != kExpertsOfMaverick);
}

}  // namespace
}  // namespace llama4

void add_llama4(Families& all) {
  all.texts.push_back({
      .model_type = "llama4_text",
      .stem = "Llama4",
      .gguf_name = "llama4",
      .settings = basic_sizes() + expert_counts() +
                  Settings{count(kInnerKey, "intermediate_size_mlp"),
                           expert_length("intermediate_size"),
                           count("interleave_moe_layer_step", "interleave_moe_layer_step"),
                           key_heads(),
                           head_size(),
                           rms_epsilon(),
                           rope({.kinds = "default llama3"}),
                           {llama4::check_layers, llama4::restore_norm}},
      .rules = llama4::text_rules,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
                      "head_dim": 128, "num_key_value_heads": 8, "num_experts_per_tok": 1,
                      "num_local_experts": 16, "interleave_moe_layer_step": 1, "use_qk_norm": true,
                      "attn_temperature_tuning": true, "intermediate_size_mlp": 16384})",
      .assumed = merged(
          kSilu, R"({"attention_chunk_size": [8192], "floor_scale": [8192], "attn_scale": [0.1]})"),
      .harmless = "for_llm_compressor",
  });
  all.multimodals.push_back({
      .model_type = "llama4",
      .stem = "Llama4",
      .text_types = "llama4_text",
      .text_prefix = "language_model.model.",
      .head_prefix = "language_model.",
      .vision_parts = "vision_model. multi_modal_projector.",
      .obstacle = "llama.cpp gives the text model its patches column by column, and not row by row",
  });
}

}  // namespace anyweights::llm
