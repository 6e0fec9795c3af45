// Gemma 1 to 3, EmbeddingGemma, and the tower of Gemma 3.

#include <algorithm>
#include <cmath>

#include "llm/architectures/gemma.h"
#include "llm/architectures/list.h"
#include "llm/architectures/vision.h"

namespace anyweights::llm {
namespace gemma {
namespace {

template <int generation>
void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Changes norm = {plus_one()};
  const Rules body =
      embedding_and_head(config, all, {.head = generation == 3 ? Head::optional : Head::absent});
  body.weight("output_norm", "norm", {sizes.width}, norm);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    generation == 1 ? two_norms(layer, sizes.width, norm) : four_norms(layer, sizes.width, norm);
    attention(layer.under("", "self_attn."), sizes);
    if (generation == 3) head_norms(layer.under("", "self_attn."), sizes.head, norm);
    gated_feed_forward(layer.under("", "mlp."), sizes.width, config.count("intermediate_size"));
  }
}

// Attention is scaled by 1 / sqrt(query_pre_attn_scalar). llama.cpp takes that to be the head size,
// except in the largest model, which it recognizes by its layer count.
Setting query_scalar(std::uint64_t layers_of_largest) {
  return {[=](const Config& config, Header&) {
            const Sizes sizes(config);
            const std::uint64_t scalar =
                config.layers() == layers_of_largest ? sizes.width / sizes.heads : sizes.head;
            config.require(config["query_pre_attn_scalar"].count() == scalar,
                           "query_pre_attn_scalar", std::to_string(scalar));
          },
          [=](const Stored& stored, Fields& fields) {
            const std::uint64_t share =
                stored.count("embedding_length").value_or(0) /
                std::max<std::uint64_t>(stored.count("attention.head_count").value_or(1), 1);
            fields.set_count("query_pre_attn_scalar",
                             stored.layers() == layers_of_largest
                                 ? share
                                 : stored.count("attention.key_length").value_or(share));
          }};
}

Architecture gemma3() {
  return {
      .model_type = "gemma3_text",
      .stem = "Gemma3",
      .gguf_name = "gemma3",
      .settings = decoder_sizes() + windows(6) +
                  Settings{rope({.kinds = "default linear", .local = Rope::Local::own_base})},
      .rules = rules<3>,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "head_dim": 256,
                      "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                      "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262208,
                      "tie_word_embeddings": true, "sliding_window": 4096,
                      "query_pre_attn_scalar": 256, "rope_theta": 1e6,
                      "rope_local_base_freq": 10000})",
      .assumed = merged(kGemmaGelu, R"({"attn_logit_softcapping": [null]})"),
  };
}

Architecture embedding_gemma() {
  Architecture embedder = gemma3();
  embedder.gguf_name = "gemma-embedding";
  embedder.settings =
      embedder.settings + Settings{query_scalar(0), fixed_flag("attention.causal", false)};
  embedder.assumed =
      merged(embedder.assumed,
             R"({"use_bidirectional_attention": [true], "final_logit_softcapping": [null]})");
  embedder.harmless = "is_causal";
  embedder.usual_class = "TextModel";
  embedder.fits_config = [](const Json& config) {
    return config["use_bidirectional_attention"].flag() == true;
  };
  embedder.most_projections = 2;
  return embedder;
}

void tower_rules(const Config& config, const Rules& all) {
  const TowerSizes sizes(config);
  all.respell("vision_tower.vision_model.", "vision_tower.");
  siglip(config, all.under("", "vision_tower."));
  const Rules projector = all.under("mm.", "multi_modal_projector.");
  projector.weight("soft_emb_norm", "mm_soft_emb_norm", {sizes.width}, {plus_one()});
  projector.add("input_projection.weight", "mm_input_projection_weight",
                {sizes.width, sizes.text_width});
}

void write_pooling(const Config& config, Header& header) {
  const std::uint64_t patches = config.count("image_size") / config.count("patch_size");
  const std::uint64_t tokens = config.count("model:mm_tokens_per_image");
  const auto side = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(tokens)));
  config.require(side * side == tokens && patches >= side && patches % side == 0,
                 "model:mm_tokens_per_image");
  header.set_count(kScaleFactorKey, patches / side);
}

void restore_pooling(const Stored& stored, Fields& fields) {
  const std::uint64_t pixels =
      stored.count("vision.patch_size").value_or(0) * stored.count(kScaleFactorKey).value_or(4);
  const std::uint64_t side =
      stored.count("vision.image_size").value_or(0) / std::max<std::uint64_t>(pixels, 1);
  fields.set_count("model:mm_tokens_per_image", side * side);
}

Architecture tower() {
  return {
      .model_type = "siglip_vision_model",
      .gguf_name = "gemma3",
      .settings = tower_settings() + Settings{image_size(),
                                              tower_epsilon("layer_norm_eps"),
                                              uneven_feed_forward(),
                                              {write_pooling, restore_pooling},
                                              shown_by("vision_use_head", "head.weight")},
      .rules = tower_rules,
      .defaults = merged(kSiglipDefaults, R"({"model:mm_tokens_per_image": 256})"),
      .harmless = "vision_use_head",
  };
}

}  // namespace
}  // namespace gemma

Setting final_cap() { return real_or_null("final_logit_softcapping", "final_logit_softcapping"); }

void four_norms(const Rules& layer, std::uint64_t width, const Changes& changes) {
  two_norms(layer, width, changes, "post_attention_norm");
  layer.weight("ffn_norm", "pre_feedforward_layernorm", {width}, changes);
  layer.weight("post_ffw_norm", "post_feedforward_layernorm", {width}, changes);
}

void per_layer_embedding(const Config& config, const Rules& body) {
  const std::uint64_t size = config.count("hidden_size_per_layer_input");
  const std::uint64_t rows = config.count("vocab_size_per_layer_input");
  // The tokens of images and sounds have no rows here, and llama.cpp wants one for every token.
  config.require(rows <= config.count("vocab_size"), "vocab_size_per_layer_input");
  body.weight("per_layer_token_embd", "embed_tokens_per_layer", {rows, size * config.layers()},
              {zero_rows_added(config.count("vocab_size") - rows)});
  body.weight("per_layer_model_proj", "per_layer_model_projection",
              {size * config.layers(), config.count("hidden_size")});
  body.weight("per_layer_proj_norm", "per_layer_projection_norm", {size});
}

void per_layer_input(const Config& config, const Rules& layer) {
  const std::uint64_t size = config.count("hidden_size_per_layer_input");
  const std::uint64_t width = config.count("hidden_size");
  layer.weight("inp_gate", "per_layer_input_gate", {size, width});
  layer.weight("proj", "per_layer_projection", {width, size});
  layer.weight("post_norm", "post_per_layer_input_norm", {width});
}

// transformers reuses the keys and values of the last unshared layer of each kind. llama.cpp takes
// the last two unshared layers, so those must be a sliding one and then a full one.
std::uint64_t first_sharing_layer(const Config& config, const Flags& slides) {
  const std::uint64_t shared = config.count_or_zero("num_kv_shared_layers");
  if (shared == 0) return slides.size();
  const std::uint64_t first = slides.size() - shared;
  config.require(shared + 2 <= slides.size() && slides[first - 2] && !slides[first - 1],
                 "num_kv_shared_layers");
  return first;
}

void add_gemma(Families& all) {
  all.texts.push_back({
      .model_type = "gemma",
      .stem = "Gemma",
      .gguf_name = "gemma",
      .settings = decoder_sizes() + Settings{causality(), rope({.kinds = "default linear"})},
      .rules = gemma::rules<1>,
      .defaults = R"({"max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "head_dim": 256,
                      "num_key_value_heads": 16, "tie_word_embeddings": true})",
      // The first releases say "gelu", and were trained with its approximation.
      .assumed =
          R"({"hidden_act": ["gelu_pytorch_tanh", "gelu_new", "gelu"], "tie_word_embeddings": [true]})",
      .harmless = "hidden_activation",
  });
  all.texts.push_back({
      .model_type = "gemma2",
      .stem = "Gemma2",
      .gguf_name = "gemma2",
      .settings = decoder_sizes() + windows(2, "") +
                  Settings{real("final_logit_softcapping", "final_logit_softcapping"),
                           real("attn_logit_softcapping", "attn_logit_softcapping"),
                           gemma::query_scalar(46), rope({.kinds = "default"})},
      .rules = gemma::rules<2>,
      .defaults = R"({"max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "head_dim": 256,
                      "num_key_value_heads": 4, "tie_word_embeddings": true,
                      "sliding_window": 4096, "query_pre_attn_scalar": 256,
                      "final_logit_softcapping": 30, "attn_logit_softcapping": 50})",
      .assumed = merged(kGemmaGelu, R"({"tie_word_embeddings": [true]})"),
      .harmless = "hidden_act sliding_window_size",
  });
  Architecture& third = all.texts.emplace_back(gemma::gemma3());
  third.settings = third.settings + Settings{final_cap(), gemma::query_scalar(62)};
  all.texts.push_back(gemma::embedding_gemma());
  all.multimodals.push_back({
      .model_type = "gemma3",
      .stem = "Gemma3",
      .text_types = "gemma3_text",
      .text_prefix = "language_model.model.",
      .head_prefix = "language_model.",
      .vision_parts = "vision_tower. multi_modal_projector.",
      .fields = "mm_tokens_per_image",
      .usually_ties = true,
      .tower = gemma::tower(),
  });
}

}  // namespace anyweights::llm
