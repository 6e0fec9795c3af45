// Gemma 4, and its vision tower.

#include <fmt/format.h>
#include <algorithm>

#include "core/names.h"
#include "core/numbers.h"
#include "llm/architectures/experts.h"
#include "llm/architectures/gemma.h"
#include "llm/architectures/list.h"
#include "llm/architectures/vision.h"

namespace anyweights::llm {
namespace gemma4 {
namespace {

constexpr std::string_view kPatternKey = "attention.sliding_window_pattern";

// The two kinds of layer differ in their heads.
struct Layers {
  explicit Layers(const Config& config) : sliding(config), full(config) {
    const auto kinds = layer_kinds(config, "sliding_attention full_attention");
    slides = all_but_every(6, config.layers());
    for (std::size_t i = 0; i < kinds.size(); ++i) slides[i] = kinds[i] == kSliding;
    slides.back() = false;  // transformers forces full attention in the last layer.
    first_sharing = first_sharing_layer(config, slides);

    full.head = config.count("global_head_dim");
    if (config["num_global_key_value_heads"] && config.is_on("attention_k_eq_v"))
      full.key_heads = config.count("num_global_key_value_heads");
    if (config["per_layer_config"].exists()) take_overrides(config);
  }

  // Newer versions of transformers list what differs for each layer.
  void take_overrides(const Config& config) {
    const auto overrides = config["per_layer_config"].members();
    const Json first = overrides.empty() ? Json() : overrides.front().second;
    full = sliding;
    for (const auto& [field, value] : first.members()) {
      const std::uint64_t size = value.count().value_or(0);
      config.require(
          has_word("head_dim num_key_value_heads", field) && size > 0 && size < 1U << 31U,
          "per_layer_config");
      (field == "head_dim" ? full.head : full.key_heads) = size;
    }
    Flags untouched(slides.size(), true);
    for (const auto& [index, fields] : overrides) {
      const std::size_t layer = parse_whole<std::size_t>(index).value_or(slides.size());
      config.require(layer < slides.size() && fields.to_json() == first.to_json(),
                     "per_layer_config");
      untouched[layer] = false;
    }
    config.require(overrides.empty() || untouched == slides, "per_layer_config");
  }

  const Sizes& at(std::size_t layer) const { return slides[layer] ? sliding : full; }

  std::uint64_t inner(const Config& config, std::size_t layer) const {
    const bool is_doubled = config.is_on("use_double_wide_mlp") && layer >= first_sharing;
    return config.count("intermediate_size") * (is_doubled ? 2 : 1);
  }

  Sizes sliding;
  Sizes full;
  Flags slides;
  std::uint64_t first_sharing = 0;
};

void write_layers(const Config& config, Header& header) {
  const Layers layers(config);
  Counts key_heads;
  Counts inner;
  for (std::size_t i = 0; i < layers.slides.size(); ++i) {
    key_heads.push_back(layers.at(i).key_heads);
    inner.push_back(layers.inner(config, i));
  }
  header.set_flags(kPatternKey, layers.slides);
  header.set_by_layer(kKeyHeadsKey, key_heads);
  header.set_by_layer(kInnerKey, inner);
  header.set_count("attention.key_length", layers.full.head);
  header.set_count("attention.value_length", layers.full.head);
  header.set_count("attention.value_length_swa", layers.sliding.head);
  header.set_count("rope.dimension_count_swa", layers.sliding.head);
}

void restore_layers(const Stored& stored, Fields& fields) {
  const Counts slides = stored.by_layer(kPatternKey);
  const Counts key_heads = stored.by_layer(kKeyHeadsKey);
  const Counts inner = stored.by_layer(kInnerKey);
  set_layer_kinds(fields, Flags(slides.begin(), slides.end()), kSliding);
  fields.set_count("num_key_value_heads", key_heads.front());
  fields.set_count("intermediate_size", inner.front());
  fields.set_flag("use_double_wide_mlp", inner.back() != inner.front());
  fields.set_count("global_head_dim", stored.count("attention.key_length").value_or(0));
  fields.set_count("num_global_key_value_heads", key_heads.back());
  const auto full = std::ranges::find(slides, 0) - slides.begin();
  fields.set_flag("attention_k_eq_v",
                  !stored.has_tensor(fmt::format("blk.{}.attn_v.weight", full)));
  fields.set_count("vocab_size_per_layer_input", stored.rows("token_embd.weight"));
}

Setting optional_experts() {
  const Settings all = expert_counts() + Settings{expert_length()};
  return {[all](const Config& config, Header& header) {
            if (!config.is_on("enable_moe_block")) return;
            for (const Setting& setting : all) setting.write(config, header);
          },
          [all](const Stored& stored, Fields& fields) {
            fields.set_flag("enable_moe_block", stored.count("expert_count") > 0);
            for (const Setting& setting : all) {
              if (setting.restore) setting.restore(stored, fields);
            }
          }};
}

void attention_of(const Config& config, const Layers& layers, std::size_t index,
                  const Rules& module) {
  const Sizes& sizes = layers.at(index);
  module.weight("attn_q", "q_proj", {sizes.queries(), sizes.width});
  std::vector<Rule*> of_keys = {&module.weight("attn_k", "k_proj", {sizes.keys(), sizes.width})};
  if (layers.slides[index] || !config.is_on("attention_k_eq_v"))
    of_keys.push_back(&module.weight("attn_v", "v_proj", {sizes.keys(), sizes.width}));
  module.weight("attn_output", "o_proj", {sizes.width, sizes.queries()});
  module.weight("attn_q_norm", "q_norm", {sizes.head});
  of_keys.push_back(&module.weight("attn_k_norm", "k_norm", {sizes.head}));
  // Google's files have these tensors even in the layers that reuse another's keys and values.
  for (Rule* rule : of_keys) rule->is_optional = rule->is_one_way = index >= layers.first_sharing;
}

void experts_beside(const Config& config, const Rules& layer) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t count = config.count("num_local_experts");
  const std::uint64_t inner = config.count("moe_intermediate_size");
  layer.weight("ffn_gate_inp", "router.proj", {count, width});
  layer.add("ffn_gate_inp.scale", "router.scale", {width});
  layer.add("ffn_gate_up_exps.weight", "experts.gate_up_proj", {count, 2 * inner, width});
  layer.add("ffn_down_exps.weight", "experts.down_proj", {count, width, inner});
  layer.add("ffn_down_exps.scale", "router.per_expert_scale", {count});
  layer.weight("pre_ffw_norm_2", "pre_feedforward_layernorm_2", {width});
  layer.weight("post_ffw_norm_1", "post_feedforward_layernorm_1", {width});
  layer.weight("post_ffw_norm_2", "post_feedforward_layernorm_2", {width});
}

void text_rules(const Config& config, const Rules& all) {
  const Layers layers(config);
  const std::uint64_t width = layers.full.width;
  const bool has_inputs = config.count_or_zero("hidden_size_per_layer_input") > 0;
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {width});
  if (has_inputs) per_layer_embedding(config, body);
  for (std::size_t i = 0; i < layers.slides.size(); ++i) {
    const Rules layer = body.layer(i);
    four_norms(layer, width);
    attention_of(config, layers, i, layer.under("", "self_attn."));
    gated_feed_forward(layer.under("", "mlp."), width, layers.inner(config, i));
    if (config.is_on("enable_moe_block")) experts_beside(config, layer);
    if (has_inputs) per_layer_input(config, layer);
    layer.add("layer_output_scale.weight", "layer_scalar", {1});
  }
}

// A linear layer of the tower, which may clamp what goes in and what comes out.
void clamped(const Config& config, const Rules& layer, std::string_view gguf, std::string_view hub,
             const Shape& shape) {
  const Rules module = layer.under(fmt::format("{}.", gguf), fmt::format("{}.", hub));
  module.add("weight", "linear.weight", shape);
  if (!config.is_on("use_clipped_linears")) return;
  for (const char* bound : {"input_min", "input_max", "output_min", "output_max"})
    module.add(bound, bound, {}, {reshaped({}, {1})});
}

void tower_rules(const Config& config, const Rules& all) {
  const TowerSizes sizes(config);
  const std::uint64_t width = sizes.width;
  const Rules tower = all.under("v.", "model.vision_tower.");
  const Shape flat = {width, 3 * sizes.patch * sizes.patch};
  tower.weight("patch_embd", "patch_embedder.input_proj", flat,
               {reshaped(flat, {width, sizes.patch, sizes.patch, 3}), permuted({0, 3, 1, 2})});
  tower.add("position_embd.weight", "patch_embedder.position_embedding_table",
            {2, config.count("position_embedding_size"), width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = tower.layer(i, "encoder.layers");
    layer.weight("ln1", "input_layernorm", {width});
    clamped(config, layer, "attn_q", "self_attn.q_proj", {width, width});
    clamped(config, layer, "attn_k", "self_attn.k_proj", {width, width});
    clamped(config, layer, "attn_v", "self_attn.v_proj", {width, width});
    clamped(config, layer, "attn_out", "self_attn.o_proj", {width, width});
    head_norms(layer.under("", "self_attn."), sizes.head);
    layer.weight("attn_post_norm", "post_attention_layernorm", {width});
    layer.weight("ln2", "pre_feedforward_layernorm", {width});
    clamped(config, layer, "ffn_gate", "mlp.gate_proj", {sizes.inner, width});
    clamped(config, layer, "ffn_up", "mlp.up_proj", {sizes.inner, width});
    clamped(config, layer, "ffn_down", "mlp.down_proj", {width, sizes.inner});
    layer.weight("ffn_post_norm", "post_feedforward_layernorm", {width});
  }
  if (config.is_on("standardize")) {
    tower.add("std_bias", "std_bias", {width});
    tower.add("std_scale", "std_scale", {width});
  }
  all.weight("mm.input_projection", "model.embed_vision.embedding_projection",
             {sizes.text_width, width});
}

void write_tower(const Config& config, Header& header) {
  constexpr std::uint64_t kNominalImage = 224;  // Images of any size are taken.
  config.require(config.count("num_key_value_heads") == config.count("num_attention_heads"),
                 "num_key_value_heads");
  header.set_count("vision.image_size", kNominalImage);
  header.model.notes.add(
      "engine_needs_update",
      "llama.cpp up to b9222 normalizes this tower's output after its projection "
      "and not before it, so run it with a later build.");
  if (config["model:use_bidirectional_attention"]) return;
  header.model.notes.add("attention_differs",
                         "llama.cpp lets the tokens of a picture see each other, and transformers "
                         "does not for this model.");
}

void restore_tower(const Stored& stored, Fields& fields) {
  const std::uint64_t heads =
      std::max<std::uint64_t>(stored.count("vision.attention.head_count").value_or(1), 1);
  fields.set_count("num_key_value_heads", heads);
  fields.set_count("head_dim", stored.count("vision.embedding_length").value_or(0) / heads);
  const Tensor* positions = stored.tensor("v.position_embd.weight");
  if (positions != nullptr && positions->shape.size() == 3)
    fields.set_count("position_embedding_size", positions->shape[1]);
}

Architecture tower() {
  return {
      .model_type = "gemma4_vision",
      .gguf_name = "gemma4v",
      .settings = tower_settings() + Settings{tower_epsilon("rms_norm_eps"),
                                              tower_rope(100),
                                              count(kScaleFactorKey, "pooling_kernel_size"),
                                              {write_tower, restore_tower},
                                              shown_by("use_clipped_linears", ".input_min"),
                                              shown_by("standardize", ".std_bias")},
      .rules = tower_rules,
      .defaults = R"({"hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "patch_size": 16,
                      "pooling_kernel_size": 3, "position_embedding_size": 10240})",
      .aliases = R"({"hidden_act": "hidden_activation"})",
      .harmless = "max_position_embeddings default_output_length global_head_dim",
  };
}

}  // namespace
}  // namespace gemma4

void add_gemma4(Families& all) {
  all.texts.push_back({
      .model_type = "gemma4_text",
      .stem = "Gemma4",
      .gguf_name = "gemma4",
      .settings =
          basic_sizes() +
          Settings{
              rms_epsilon(),
              final_cap(),
              count("attention.sliding_window", "sliding_window"),
              count("attention.key_length_swa", "head_dim"),
              count_or_zero("attention.shared_kv_layers", "num_kv_shared_layers"),
              count_or_zero("embedding_length_per_layer_input", "hidden_size_per_layer_input"),
              {gemma4::write_layers, gemma4::restore_layers},
              gemma4::optional_experts(),
              rope({.kinds = "default proportional",
                    .may_be_partial = true,
                    .local = Rope::Local::own_base,
                    .head = [](const Config& config) { return gemma4::Layers(config).full.head; }}),
              kept("use_bidirectional_attention vocab_size_per_layer_input")},
      .rules = gemma4::text_rules,
      .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "head_dim": 256,
                      "global_head_dim": 512, "num_key_value_heads": 4, "sliding_window": 512,
                      "tie_word_embeddings": true, "vocab_size": 262144,
                      "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
                      "rope_parameters": {
                        "sliding_attention": {"rope_type": "default", "rope_theta": 10000},
                        "full_attention": {"rope_type": "proportional", "rope_theta": 1e6,
                                           "partial_rotary_factor": 0.25}}})",
      .assumed = merged(kGemmaGelu, R"({"use_bidirectional_attention": [null, "vision"]})"),
      .aliases = R"({"num_local_experts": "num_experts", "num_experts_per_tok": "top_k_experts"})",
      .harmless = "expert_intermediate_size num_experts top_k_experts moe_intermediate_size",
      .unadapted = "per_layer_model_proj",
      .tokenizes_by_merges = true,
      .visible_tokens = "<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> "
                        "<tool_response|> <|\"|>",
  });
  all.multimodals.push_back({
      .model_type = "gemma4",
      .stem = "Gemma4",
      .text_types = "gemma4_text",
      .vision_parts = "vision_tower. embed_vision.",
      .audio_parts = "audio_tower. embed_audio.",
      .fields = "vision_soft_tokens_per_image",
      .usually_ties = true,
      .tower = gemma4::tower(),
  });
}

}  // namespace anyweights::llm
