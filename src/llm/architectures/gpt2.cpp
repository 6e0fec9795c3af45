// GPT-2, whose matrices are stored transposed.

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace gpt2 {
namespace {

void convolution(const Rules& layer, std::string_view gguf, std::string_view hub,
                 std::uint64_t inputs, std::uint64_t outputs) {
  layer.weight(gguf, hub, {inputs, outputs}, {transposed()});
  layer.add(std::string(gguf) + ".bias", std::string(hub) + ".bias", {outputs});
}

void rules(const Config& config, const Rules& all) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("intermediate_size");
  const Rules body = embedding_and_head(config, all, {.embedding = "wte"});
  body.weight("position_embd", "wpe", {config.count("max_position_embeddings"), width});
  body.weight_and_bias("output_norm", "ln_f", {width}, true);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i, "h");
    layer.weight_and_bias("attn_norm", "ln_1", {width}, true);
    convolution(layer, "attn_qkv", "attn.c_attn", width, 3 * width);
    convolution(layer, "attn_output", "attn.c_proj", width, width);
    layer.weight_and_bias("ffn_norm", "ln_2", {width}, true);
    convolution(layer, "ffn_up", "mlp.c_fc", width, inner);
    convolution(layer, "ffn_down", "mlp.c_proj", inner, width);
  }
}

}  // namespace
}  // namespace gpt2

void add_gpt2(Families& all) {
  all.texts.push_back({
      .model_type = "gpt2",
      .stem = "GPT2",
      .gguf_name = "gpt2",
      .settings = basic_sizes() + Settings{feed_forward_length(), norm_epsilon()},
      .rules = gpt2::rules,
      .defaults =
          R"({"max_position_embeddings": 1024, "layer_norm_eps": 1e-5, "tie_word_embeddings": true})",
      .assumed = merged(
          kGelu, R"({"scale_attn_weights": [true], "scale_attn_by_inverse_layer_idx": [false]})"),
      .aliases = R"({"max_position_embeddings": "n_positions", "hidden_size": "n_embd",
                     "num_hidden_layers": "n_layer", "intermediate_size": "n_inner",
                     "num_attention_heads": "n_head", "layer_norm_eps": "layer_norm_epsilon",
                     "hidden_act": "activation_function"})",
      .harmless =
          "n_ctx n_special predict_special_tokens reorder_and_upcast_attn summary_activation "
          "summary_proj_to_labels summary_type summary_use_proj",
      .prefix = "transformer.",
      .usual_class = "LMHeadModel",
  });
}

}  // namespace anyweights::llm
