// Llama, and what differs from it in little: Mistral, Mixtral and SmolLM3.

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace llama {
namespace {

void rules(const Config& config, const Rules& all) {
  const bool has_bias = config.is_on("attention_bias");
  llama_like(config, all, {.interleaves = true, .has_bias = has_bias, .has_output_bias = has_bias},
             config.is_on("mlp_bias"));
}

void unbiased_rules(const Config& config, const Rules& all) {
  llama_like(config, all, {.interleaves = true});
}

void mixtral_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t count = config.count("num_local_experts");
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  all.respell(".mlp.", ".block_sparse_moe.");
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes, {.interleaves = true});
    const Rules mixture = layer.under("", "block_sparse_moe.");
    mixture.weight("ffn_gate_inp", "gate", {count, sizes.width});
    experts(mixture, count, sizes.width, config.count("intermediate_size"), {"w1", "w3", "w2"});
  }
}

void require_nope_every_fourth(const Config& config, Header& /*header*/) {
  const bool has_interval = config["no_rope_layer_interval"].count().value_or(4) == 4;
  const std::vector<Json> uses_rope = config["no_rope_layers"].items();
  config.require(!uses_rope.empty() || has_interval, "no_rope_layer_interval", "4");
  for (std::size_t i = 0; i < uses_rope.size(); ++i)
    config.require(uses_rope[i].count() == ((i + 1) % 4 == 0 ? 0 : 1), "no_rope_layers");
}

}  // namespace
}  // namespace llama

void add_llama(Families& all) {
  const Settings usual =
      decoder_sizes() + Settings{causality(), rope({.kinds = "default linear yarn llama3"})};
  all.texts.push_back({
      .model_type = "llama",
      .stem = "Llama",
      .gguf_name = "llama",
      .settings = usual + Settings{shown_by("attention_bias", ".attn_q.bias"),
                                   shown_by("mlp_bias", ".ffn_up.bias")},
      .rules = llama::rules,
      .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6})",
      .assumed = kSilu,
      .harmless = "is_llama_config",
      .takes_second_scales = true,
  });
  all.texts.push_back({
      .model_type = "mistral",
      .stem = "Mistral",
      .gguf_name = "llama",
      .settings = usual + Settings{ignored_window()},
      .rules = llama::unbiased_rules,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
                      "num_key_value_heads": 8, "sliding_window": 4096})",
      .assumed = kSilu,
      .takes_second_scales = true,
  });
  all.texts.push_back({
      .model_type = "mixtral",
      .stem = "Mixtral",
      .gguf_name = "llama",
      .settings =
          decoder_sizes() + expert_counts() + Settings{causality(), ignored_window(), rope()},
      .rules = llama::mixtral_rules,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                      "num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2})",
      .assumed = kSilu,
      .fits_gguf = [](const Stored& stored) { return stored.count("expert_count") > 0; },
  });
  all.texts.push_back({
      .model_type = "smollm3",
      .stem = "SmolLM3",
      .gguf_name = "smollm3",
      .settings =
          decoder_sizes() + Settings{causality(), rope(), {llama::require_nope_every_fourth}},
      .rules = llama::unbiased_rules,
      .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 2e6,
                      "num_key_value_heads": 4, "tie_word_embeddings": true})",
      .assumed = kSilu,
      .harmless = "sliding_window max_window_layers",
  });
}

}  // namespace anyweights::llm
