// IBM's Granite: dense, with experts, and the hybrid with Mamba.

#include <algorithm>

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"
#include "llm/architectures/mamba.h"

namespace anyweights::llm {
namespace granite {
namespace {

constexpr const char* kDefaults =
    R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "embedding_multiplier": 1,
        "logits_scaling": 1, "residual_multiplier": 1, "attention_multiplier": 1,
        "num_local_experts": 8, "num_experts_per_tok": 2})";
constexpr std::string_view kSharedKey = "expert_shared_feed_forward_length";
constexpr std::string_view kUsesRopeKey = "rope.scaling.finetuned";

Settings multipliers() {
  return {real("logit_scale", "logits_scaling"),
          real("residual_scale", "residual_multiplier"),
          real("embedding_scale", "embedding_multiplier"),
          real("attention.scale", "attention_multiplier"),
          shown_by("attention_bias", ".attn_q.bias"),
          rope()};
}

Attention attention_of(const Config& config) {
  const bool has_bias = config.is_on("attention_bias");
  return {.interleaves = true, .has_bias = has_bias, .has_output_bias = has_bias};
}

void dense_rules(const Config& config, const Rules& all) {
  llama_like(config, all, attention_of(config), config.is_on("mlp_bias"));
}

void mixture(const Config& config, const Rules& module) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t count = config.count("num_local_experts");
  const std::uint64_t inner = config.count("intermediate_size");
  module.weight("ffn_gate_inp", "router.layer", {count, width});
  module.weight("ffn_gate_inp", "router", {count, width});
  fused_experts(module, count, width, inner, "input_linear.weight", "output_linear.weight");
  fused_experts(module, count, width, inner);
}

void mixture_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes, attention_of(config));
    mixture(config, layer.under("", "block_sparse_moe."));
  }
}

Flags attending_layers(const Config& config) {
  const auto kinds = layer_kinds(config, "linear_attention full_attention",
                                 config["layer_types"] ? "layer_types" : "layers_block_type");
  Flags attends(config.layers());
  for (std::size_t i = 0; i < kinds.size(); ++i) attends[i] = kinds[i] == kFull;
  return attends;
}

// With no experts, the shared network is the only one.
void write_hybrid(const Config& config, Header& header) {
  Counts key_heads;
  for (const bool attends : attending_layers(config))
    key_heads.push_back(attends ? config.count("num_key_value_heads") : 0);
  header.set_by_layer(kKeyHeadsKey, key_heads);
  header.set_flag(kUsesRopeKey, config["position_embedding_type"].text() == "rope");
  if (config.count_or_zero("num_local_experts") == 0) {
    header.set_count(kInnerKey, config.count("shared_intermediate_size"));
    return;
  }
  for (const Setting& setting : expert_counts() + Settings{feed_forward_length()})
    setting.write(config, header);
  header.set_count(kSharedKey, config.count("shared_intermediate_size"));
}

void restore_hybrid(const Stored& stored, Fields& fields) {
  const Counts key_heads = stored.by_layer(kKeyHeadsKey);
  const std::uint64_t count = stored.count("expert_count").value_or(0);
  set_layer_kinds(fields, Flags(key_heads.begin(), key_heads.end()), "attention", "mamba");
  fields.set_count("num_key_value_heads", std::max<std::uint64_t>(std::ranges::max(key_heads), 1));
  fields.set_text("position_embedding_type", stored.number(kUsesRopeKey) == 0 ? "nope" : "rope");
  fields.set_count("num_local_experts", count);
  fields.set_count("num_experts_per_tok", stored.count("expert_used_count").value_or(0));
  fields.set_count("intermediate_size", stored.count(kInnerKey).value_or(0));
  fields.set_count("shared_intermediate_size",
                   stored.count(count > 0 ? kSharedKey : kInnerKey).value_or(0));
}

void hybrid_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Flags attends = attending_layers(config);
  const bool has_experts = config.count_or_zero("num_local_experts") > 0;
  const std::uint64_t inner = config.count("shared_intermediate_size");
  const std::string ending = has_experts ? "_shexp.weight" : ".weight";
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  for (std::size_t i = 0; i < attends.size(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    attends[i] ? attention(layer.under("", "self_attn."), sizes, attention_of(config))
               : mamba(config, layer.under("", "mamba."));
    if (has_experts) mixture(config, layer.under("", "block_sparse_moe."));
    layer.split("shared_mlp.input_linear.weight", {2 * inner, sizes.width}, 0,
                {{"ffn_gate" + ending, inner}, {"ffn_up" + ending, inner}});
    layer.add("ffn_down" + ending, "shared_mlp.output_linear.weight", {sizes.width, inner});
  }
}

Settings hybrid_settings() {
  return basic_sizes() + multipliers() +
         Settings{head_size(), rms_epsilon(), {write_hybrid, restore_hybrid}};
}

void require_double_width(const Config& config, Header& /*header*/) {
  config.require(Mamba(config).inner == 2 * config.count("hidden_size"), "mamba_d_head");
}

Architecture hybrid() {
  return {
      .model_type = "granitemoehybrid",
      .stem = "GraniteMoeHybrid",
      .gguf_name = "granitehybrid",
      .settings = hybrid_settings() + mamba_sizes() + Settings{{require_double_width}},
      .rules = hybrid_rules,
      .defaults = merged(kDefaults, R"({"shared_intermediate_size": 1024, "mamba_n_heads": 128,
                                         "mamba_n_groups": 1, "mamba_d_state": 256,
                                         "mamba_d_head": "auto", "mamba_d_conv": 4,
                                         "mamba_expand": 2, "mamba_conv_bias": true})"),
      // transformers normalizes all groups as one, and llama.cpp each by itself.
      .assumed =
          merged(kSilu, R"({"mamba_n_groups": [1], "mamba_expand": [2], "mamba_proj_bias": [false],
                                   "normalization_function": ["rmsnorm"]})"),
      .harmless = "mamba_chunk_size intermediate_size num_experts_per_tok",
  };
}

// llama.cpp's hybrid crashes unless some layer has a state.
Architecture hybrid_with_no_mamba() {
  Architecture architecture = hybrid();
  architecture.gguf_name = "granite";
  architecture.settings = hybrid_settings();
  architecture.harmless =
      "mamba_chunk_size mamba_conv_bias mamba_d_conv mamba_d_head mamba_d_state mamba_n_heads "
      "time_step_limit intermediate_size num_experts_per_tok";
  architecture.fits_config = [](const Json& config) {
    const std::vector<Json> kinds = config["layer_types"].items();
    return !kinds.empty() && std::ranges::all_of(kinds, [](const Json& kind) {
      return kind.text() == kFull || kind.text() == "attention";
    });
  };
  architecture.fits_gguf = [](const Stored& stored) { return stored.count("expert_count") > 0; };
  return architecture;
}

}  // namespace
}  // namespace granite

void add_granite(Families& all) {
  const Settings usual = decoder_sizes() + granite::multipliers() + Settings{causality()};
  all.texts.push_back({
      .model_type = "granite",
      .stem = "Granite",
      .gguf_name = "granite",
      .settings = usual + Settings{shown_by("mlp_bias", ".ffn_up.bias")},
      .rules = granite::dense_rules,
      .defaults = granite::kDefaults,
      .assumed = kSilu,
  });
  all.texts.push_back({
      .model_type = "granitemoe",
      .stem = "GraniteMoe",
      .gguf_name = "granitemoe",
      .settings = usual + expert_counts(),
      .rules = granite::mixture_rules,
      .defaults = granite::kDefaults,
      .assumed = kSilu,
  });
  all.texts.push_back(granite::hybrid());
  all.texts.push_back(granite::hybrid_with_no_mamba());
}

}  // namespace anyweights::llm
