// OLMo 2 and 3, whose norms come after the attention and the feed-forward network.

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace olmo {
namespace {

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, all, {.head = Head::required});
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    attention(layer.under("", "self_attn."), sizes);
    layer.weight("attn_q_norm", "self_attn.q_norm", {sizes.queries()});
    layer.weight("attn_k_norm", "self_attn.k_norm", {sizes.keys()});
    layer.weight("post_attention_norm", "post_attention_layernorm", {sizes.width});
    gated_feed_forward(layer.under("", "mlp."), sizes.width, config.count("intermediate_size"));
    layer.weight("post_ffw_norm", "post_feedforward_layernorm", {sizes.width});
  }
}

}  // namespace
}  // namespace olmo

void add_olmo(Families& all) {
  const Settings usual = decoder_sizes() + Settings{heads_fill_width()};
  all.texts.push_back({
      .model_type = "olmo2",
      .stem = "Olmo2",
      .gguf_name = "olmo2",
      .settings = usual + Settings{causality(), rope()},
      .rules = olmo::rules,
      .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-5})",
      .assumed = kSilu,
  });
  all.texts.push_back({
      .model_type = "olmo3",
      .stem = "Olmo3",
      .gguf_name = "olmo2",
      .settings = usual + windows(4, "") + Settings{rope({.local = Rope::Local::same_base})},
      .rules = olmo::rules,
      .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096,
                      "rope_theta": 5e5, "rope_local_base_freq": 5e5})",
      .assumed = kSilu,
      .fits_gguf =
          [](const Stored& stored) { return stored.count("attention.sliding_window") > 0; },
  });
}

}  // namespace anyweights::llm
