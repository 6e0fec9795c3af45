// OpenAI's gpt-oss.

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace gpt_oss {
namespace {

// The gate and the up projection alternate. As floats, transformers has each matrix transposed, and
// under NAME_blocks it is as MXFP4 stores it.
void biased_experts(const Config& config, const Rules& module) {
  const std::uint64_t count = config.count("num_local_experts");
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("intermediate_size");
  const std::vector<Rule::Part> halves = {{"ffn_gate_exps.weight", 1}, {"ffn_up_exps.weight", 1}};
  module.split("gate_up_proj", {count, width, 2 * inner}, 1, halves, {transposed()});
  module.split("gate_up_proj_blocks", {count, 2 * inner, width}, 1, halves);
  module.split("gate_up_proj_bias", {count, 2 * inner}, 1,
               {{"ffn_gate_exps.bias", 1}, {"ffn_up_exps.bias", 1}});
  module.add("ffn_down_exps.weight", "down_proj", {count, inner, width}, {transposed()});
  module.add("ffn_down_exps.weight", "down_proj_blocks", {count, width, inner});
  module.add("ffn_down_exps.bias", "down_proj_bias", {count, width});
}

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, all, {.head = Head::required});
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width, {}, "post_attention_norm");
    attention(layer.under("", "self_attn."), sizes, {.has_bias = true, .has_output_bias = true});
    layer.add("attn_sinks.weight", "self_attn.sinks", {sizes.heads});
    layer.weight_and_bias("ffn_gate_inp", "mlp.router",
                          {config.count("num_local_experts"), sizes.width}, true);
    biased_experts(config, layer.under("", "mlp.experts."));
  }
}

}  // namespace
}  // namespace gpt_oss

void add_gpt_oss(Families& all) {
  all.texts.push_back({
      .model_type = "gpt_oss",
      .stem = "GptOss",
      .gguf_name = "gpt-oss",
      .settings = decoder_sizes() + expert_counts() + windows(2, "") +
                  Settings{expert_length("intermediate_size"), rope({.yarn = Rope::Yarn::openai})},
      .rules = gpt_oss::rules,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 64,
                      "num_key_value_heads": 8, "sliding_window": 128, "num_experts_per_tok": 4,
                      "rope_theta": 150000, "rope_parameters": {
                        "rope_type": "yarn", "factor": 32, "truncate": false,
                        "original_max_position_embeddings": 4096}})",
      .assumed = merged(
          kSilu, R"({"attention_bias": [true], "swiglu_limit": [7.0], "swiglu_alpha": [1.702]})"),
      .harmless = "experts_per_token initial_context_length",
  });
}

}  // namespace anyweights::llm
