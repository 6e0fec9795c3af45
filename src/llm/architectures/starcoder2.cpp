// StarCoder2.

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace starcoder2 {
namespace {

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::uint64_t inner = config.count("intermediate_size");
  const Rules body = embedding_and_head(config, all);
  body.weight_and_bias("output_norm", "norm", {sizes.width}, true);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    layer.weight_and_bias("attn_norm", "input_layernorm", {sizes.width}, true);
    attention(layer.under("", "self_attn."), sizes, {.has_bias = true, .has_output_bias = true});
    layer.weight_and_bias("ffn_norm", "post_attention_layernorm", {sizes.width}, true);
    layer.weight_and_bias("ffn_up", "mlp.c_fc", {inner, sizes.width}, true);
    layer.weight_and_bias("ffn_down", "mlp.c_proj", {sizes.width, inner}, true);
  }
}

}  // namespace
}  // namespace starcoder2

void add_starcoder2(Families& all) {
  all.texts.push_back({
      .model_type = "starcoder2",
      .stem = "Starcoder2",
      .gguf_name = "starcoder2",
      .settings = basic_sizes() + Settings{feed_forward_length(), key_heads(), heads_fill_width(),
                                           norm_epsilon("norm_epsilon"), causality(),
                                           ignored_window(), rope()},
      .rules = starcoder2::rules,
      .defaults =
          R"({"max_position_embeddings": 4096, "norm_epsilon": 1e-5, "num_key_value_heads": 2,
                      "tie_word_embeddings": true})",
      .assumed = merged(
          kGelu, R"({"use_bias": [true], "mlp_type": ["default"], "norm_type": ["layer_norm"]})"),
  });
}

}  // namespace anyweights::llm
