// Cohere 2, in which one norm feeds both the attention and the feed-forward network.

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace cohere {
namespace {

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, all, {.head = Head::absent});
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    layer.weight("attn_norm", "input_layernorm", {sizes.width});
    attention(layer.under("", "self_attn."), sizes);
    gated_feed_forward(layer.under("", "mlp."), sizes.width, config.count("intermediate_size"));
  }
}

}  // namespace
}  // namespace cohere

void add_cohere(Families& all) {
  all.texts.push_back({
      .model_type = "cohere2",
      .stem = "Cohere2",
      .gguf_name = "cohere2",
      .settings = basic_sizes() + windows(4) +
                  Settings{feed_forward_length(), key_heads(), heads_fill_width(), norm_epsilon(),
                           real("logit_scale", "logit_scale"), rope()},
      .rules = cohere::rules,
      .defaults =
          R"({"max_position_embeddings": 8192, "layer_norm_eps": 1e-5, "logit_scale": 0.0625,
                      "sliding_window": 4096, "tie_word_embeddings": true})",
      .assumed = merged(
          kSilu, R"({"tie_word_embeddings": [true], "rotary_pct": [1.0], "use_qk_norm": [false]})"),
      .harmless =
          "layer_switch order_of_interleaved_layers position_embedding_type use_embedding_sharing "
          "use_gated_activation use_parallel_block use_parallel_embedding",
  });
}

}  // namespace anyweights::llm
