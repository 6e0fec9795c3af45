// ModernBERT, as an embedder and as a classifier.

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace modernbert {
namespace {

void rules(const Config& config, const Rules& all) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("intermediate_size");
  const Rules body = all.under("", config.prefix());
  body.weight("token_embd", "embeddings.tok_embeddings", {kAnyRows, width});
  body.weight("token_embd_norm", "embeddings.norm", {width});
  body.weight("output_norm", "final_norm", {width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    if (i > 0) layer.weight("attn_norm", "attn_norm", {width});
    layer.weight("attn_qkv", "attn.Wqkv", {3 * width, width});
    layer.weight("attn_output", "attn.Wo", {width, width});
    layer.weight("ffn_norm", "mlp_norm", {width});
    layer.weight("ffn_up", "mlp.Wi", {2 * inner, width});
    layer.weight("ffn_down", "mlp.Wo", {width, inner});
  }
  if (!config.is_classifier()) {
    all.leave_out("head.");
    all.leave_out("decoder.");
    return;
  }
  config.require(config["classifier_pooling"].text() == "mean", "classifier_pooling", "the mean");
  config.require(config["classifier_activation"].text().value_or("gelu").starts_with("gelu"),
                 "classifier_activation", "gelu");
  all.weight("cls", "head.dense", {width, width});
  all.weight("cls.norm", "head.norm", {width});
  all.weight_and_bias("cls.output", "classifier", {label_count(config), width}, true);
}

void restore_pooling(const Stored& /*stored*/, Fields& fields) {
  fields.set_text("classifier_pooling", "mean");
}

}  // namespace
}  // namespace modernbert

void add_modernbert(Families& all) {
  all.texts.push_back({
      .model_type = "modernbert",
      .stem = "ModernBert",
      .gguf_name = "modern-bert",
      .settings = basic_sizes() + windows(3, "global_attn_every_n_layers", true) +
                  Settings{feed_forward_length(),
                           heads_fill_width(),
                           norm_epsilon("norm_eps"),
                           labels(),
                           fixed_flag("attention.causal", false),
                           rope({.kinds = "default", .local = Rope::Local::own_base}),
                           {{}, modernbert::restore_pooling}},
      .rules = modernbert::rules,
      .defaults = R"({"max_position_embeddings": 8192, "norm_eps": 1e-5, "sliding_window": 128,
                      "rope_theta": 160000, "rope_local_base_freq": 10000, "classifier_pooling": "cls"})",
      .assumed =
          R"({"hidden_activation": ["gelu", "gelu_new", "gelu_pytorch_tanh"], "norm_bias": [false],
                     "is_causal": [false, null]})",
      .aliases = R"({"sliding_window": "local_attention", "rope_theta": "global_rope_theta",
                     "rope_local_base_freq": "local_rope_theta"})",
      .harmless =
          "classifier_pooling classifier_activation classifier_bias decoder_bias layer_norm_eps "
          "deterministic_flash_attn position_embedding_type reference_compile "
          "repad_logits_with_grad sparse_prediction sparse_pred_ignore_index",
      .usual_class = "Model",
  });
}

}  // namespace anyweights::llm
