// MiniMax-M2.

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace minimax {
namespace {

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t count = config.count("num_local_experts");
  const Rules body = embedding_and_head(config, all, {.head = Head::required});
  body.weight("output_norm", "norm", {sizes.width});
  all.respell(".mlp.", ".block_sparse_moe.");
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes);
    layer.weight("attn_q_norm", "self_attn.q_norm", {sizes.queries()});
    layer.weight("attn_k_norm", "self_attn.k_norm", {sizes.keys()});
    const Rules mixture = layer.under("", "block_sparse_moe.");
    mixture.weight("ffn_gate_inp", "gate", {count, sizes.width});
    mixture.add("exp_probs_b.bias", "e_score_correction_bias", {count});
    experts(mixture, count, sizes.width, config.count("intermediate_size"), {"w1", "w3", "w2"});
  }
}

void require_plain_attention(const Config& config, Header& /*header*/) {
  for (const Json& kind : config["attn_type_list"].items())
    config.require(kind.count() == 1, "attn_type_list");
}

}  // namespace
}  // namespace minimax

void add_minimax(Families& all) {
  all.texts.push_back({
      .model_type = "minimax_m2",
      .stem = "MiniMaxM2",
      .gguf_name = "minimax-m2",
      .settings = decoder_sizes() + expert_counts() +
                  Settings{expert_length("intermediate_size"),
                           gating(),
                           causality(),
                           rope({.may_be_partial = true}),
                           {minimax::require_plain_attention}},
      .rules = minimax::rules,
      .defaults = R"({"max_position_embeddings": 196608, "rms_norm_eps": 1e-6, "head_dim": 128,
                      "num_key_value_heads": 8, "rope_theta": 5e6})",
      .assumed = merged(kSilu, R"({"scoring_func": ["sigmoid"], "sliding_window": [null],
                                   "use_qk_norm": [true], "qk_norm_type": ["per_layer"],
                                   "use_routing_bias": [true], "shared_intermediate_size": [0]})"),
      .harmless = "rotary_dim use_mtp num_mtp_modules mtp_transformer_layers mlp_intermediate_size "
                  "shared_moe_mode layernorm_full_attention_beta layernorm_linear_attention_beta "
                  "layernorm_mlp_beta",
  });
}

}  // namespace anyweights::llm
