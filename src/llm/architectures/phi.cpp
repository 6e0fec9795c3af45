// Microsoft's Phi-1 to Phi-2, and Phi-3 and 4.

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace phi {
namespace {

void phi2_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t inner = config.count("intermediate_size");
  const Rules body = embedding_and_head(config, all, {.head = Head::required});
  all.add("output.bias", "lm_head.bias", {kAnyRows});
  body.weight_and_bias("output_norm", "final_layernorm", {sizes.width}, true);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    layer.weight_and_bias("attn_norm", "input_layernorm", {sizes.width}, true);
    attention(layer.under("", "self_attn."), sizes,
              {.has_bias = true, .has_output_bias = true, .output = "dense"});
    layer.weight_and_bias("ffn_up", "mlp.fc1", {inner, sizes.width}, true);
    layer.weight_and_bias("ffn_down", "mlp.fc2", {sizes.width, inner}, true);
  }
}

void phi3_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t inner = config.count("intermediate_size");
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    layer.weight("attn_qkv", "self_attn.qkv_proj",
                 {sizes.queries() + (2 * sizes.keys()), sizes.width});
    layer.weight("attn_output", "self_attn.o_proj", {sizes.width, sizes.queries()});
    layer.weight("ffn_up", "mlp.gate_up_proj", {2 * inner, sizes.width});
    layer.weight("ffn_down", "mlp.down_proj", {sizes.width, inner});
  }
}

}  // namespace
}  // namespace phi

void add_phi(Families& all) {
  all.texts.push_back({
      .model_type = "phi",
      .stem = "Phi",
      .gguf_name = "phi2",
      .settings =
          basic_sizes() + Settings{feed_forward_length(), key_heads(), heads_fill_width(),
                                   norm_epsilon(), causality(), rope({.may_be_partial = true})},
      .rules = phi::phi2_rules,
      .defaults =
          R"({"max_position_embeddings": 2048, "layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5})",
      .assumed = merged(kGelu, R"({"qk_layernorm": [false]})"),
  });
  all.texts.push_back({
      .model_type = "phi3",
      .stem = "Phi3",
      .gguf_name = "phi3",
      .settings =
          decoder_sizes() + Settings{causality(), ignored_window(),
                                     rope({.kinds = "default longrope", .may_be_partial = true})},
      .rules = phi::phi3_rules,
      .defaults = R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                      "rms_norm_eps": 1e-5})",
      .assumed = merged(kSilu, R"({"lm_head_bias": [false]})"),
      .harmless = "full_attn_mod interpolate_factor",
  });
}

}  // namespace anyweights::llm
