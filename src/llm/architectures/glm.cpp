// GLM-4, and its mixture of experts.

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace glm {
namespace {

constexpr std::string_view kCrashWithAdapter = "attn_output ffn_down ffn_down_shexp";

void dense_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t inner = config.count("intermediate_size");
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes, {.has_bias = config.is_on("attention_bias")});
    layer.weight("post_attention_norm", "post_self_attn_layernorm", {sizes.width});
    layer.weight("ffn_up", "mlp.gate_up_proj", {2 * inner, sizes.width});
    layer.weight("ffn_down", "mlp.down_proj", {sizes.width, inner});
    layer.weight("post_ffw_norm", "post_mlp_layernorm", {sizes.width});
  }
}

void mixture_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  leave_out_draft_layers(config, body);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width, {}, "post_attention_norm");
    attention(layer.under("", "self_attn."), sizes, {.has_bias = config.is_on("attention_bias")});
    if (config.is_on("use_qk_norm")) head_norms(layer.under("", "self_attn."), sizes.head);
    if (i < config.count_or_zero("first_k_dense_replace")) {
      gated_feed_forward(layer.under("", "mlp."), sizes.width, config.count("intermediate_size"));
    } else {
      routed_and_shared(config, layer.under("", "mlp."), true);
    }
  }
}

}  // namespace
}  // namespace glm

void add_glm(Families& all) {
  const Settings usual = decoder_sizes() + Settings{causality(), rope({.may_be_partial = true}),
                                                    shown_by("attention_bias", ".attn_q.bias")};
  all.texts.push_back({
      .model_type = "glm4",
      .stem = "Glm4",
      .gguf_name = "glm4",
      .settings = usual,
      .rules = glm::dense_rules,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7, "head_dim": 128,
                      "num_key_value_heads": 2, "attention_bias": true, "partial_rotary_factor": 0.5})",
      .assumed = kSilu,
      .unadapted = glm::kCrashWithAdapter,
  });
  all.texts.push_back({
      .model_type = "glm4_moe",
      .stem = "Glm4Moe",
      .gguf_name = "glm4moe",
      .settings =
          usual + expert_counts() + routing() +
          Settings{gating(), expert_length(), shown_by("use_qk_norm", ".attn_q_norm.weight"),
                   count_or_zero("leading_dense_block_count", "first_k_dense_replace")},
      .rules = glm::mixture_rules,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                      "num_key_value_heads": 8, "partial_rotary_factor": 0.5, "n_shared_experts": 1,
                      "routed_scaling_factor": 1, "first_k_dense_replace": 1, "norm_topk_prob": true,
                      "num_mtp_layers": 1})",
      .assumed = kSilu,
      .aliases = R"({"num_local_experts": "n_routed_experts"})",
      .unadapted = glm::kCrashWithAdapter,
  });
}

}  // namespace anyweights::llm
