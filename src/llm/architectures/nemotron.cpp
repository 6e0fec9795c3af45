// Nemotron-H, in which each layer is only one of Mamba, attention and a feed-forward network.

#include <fmt/format.h>
#include <algorithm>

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"
#include "llm/architectures/mamba.h"

namespace anyweights::llm {
namespace nemotron {
namespace {

// The letters of hybrid_override_pattern.
constexpr char kMamba = 'M', kAttention = '*', kDense = '-', kExperts = 'E';

std::string pattern_in(const Json& listed, const Json& pattern) {
  if (!listed) return std::string(pattern.text().value_or(""));
  std::string letters;
  for (const Json& item : listed.items()) {
    const std::string_view kind = item.text().value_or("");
    letters += kind == kLinear || kind == "mamba"     ? kMamba
               : kind == kFull || kind == "attention" ? kAttention
               : kind == "mlp"                        ? kDense
               : kind == "moe"                        ? kExperts
                                                      : '?';
  }
  return letters;
}

std::string pattern_of(const Config& config) {
  constexpr std::string_view kList = "layers_block_type";
  constexpr std::string_view kPattern = "hybrid_override_pattern";
  std::string pattern = pattern_in(config[kList], config[kPattern]);
  // llama.cpp has either experts or dense networks in a model.
  const bool has_experts = pattern.find(kExperts) != std::string::npos;
  config.require(!pattern.empty() && pattern.size() <= kMostLayers &&
                     pattern.find_first_not_of(has_experts ? "M*E" : "M*-") == std::string::npos,
                 config[kList] ? kList : kPattern);
  return pattern;
}

void write_layers(const Config& config, Header& header) {
  const std::string pattern = pattern_of(config);
  Counts key_heads(pattern.size());
  Counts inner(pattern.size());
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == kAttention) key_heads[i] = config.count("num_key_value_heads");
    if (pattern[i] == kDense) inner[i] = config.count("intermediate_size");
    if (pattern[i] == kExperts) inner[i] = config.count("moe_intermediate_size");
  }
  header.set_count("block_count", pattern.size());
  header.set_counts(kKeyHeadsKey, key_heads);
  header.set_counts(kInnerKey, inner);
}

void restore_layers(const Stored& stored, Fields& fields) {
  const Counts key_heads = stored.by_layer(kKeyHeadsKey);
  const Counts inner = stored.by_layer(kInnerKey);
  const char network = stored.count("expert_count") > 0 ? kExperts : kDense;
  std::string pattern;
  for (std::size_t i = 0; i < inner.size(); ++i)
    pattern += inner[i] > 0 ? network : key_heads[i] > 0 ? kAttention : kMamba;
  fields.set_text("hybrid_override_pattern", pattern);
  fields.set_count("num_key_value_heads", std::max<std::uint64_t>(std::ranges::max(key_heads), 1));
  fields.set_count("intermediate_size", std::ranges::max(inner));
}

void ungated(const Rules& module, std::string_view ending, const Shape& up, bool has_bias = false) {
  Shape down = up;
  std::swap(down[down.size() - 2], down.back());
  module.weight_and_bias(fmt::format("ffn_up{}", ending), "up_proj", up, has_bias);
  module.weight_and_bias(fmt::format("ffn_down{}", ending), "down_proj", down, has_bias);
}

void mixture(const Config& config, const Rules& module) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t count = config.count("num_local_experts");
  const std::uint64_t inner = config.count("moe_intermediate_size");
  const std::uint64_t latent = config.count_or_zero("moe_latent_size");
  const std::uint64_t outer = latent > 0 ? latent : width;
  module.weight("ffn_gate_inp", "gate", {count, width});
  module.add("exp_probs_b.bias", "gate.e_score_correction_bias", {count});
  if (latent > 0) {
    module.weight("ffn_latent_down", "fc1_latent_proj", {latent, width});
    module.weight("ffn_latent_up", "fc2_latent_proj", {width, latent});
  }
  ungated(module.under("", "experts.*."), "_exps", {count, inner, outer});
  module.add("ffn_up_exps.weight", "experts.up_proj", {count, inner, outer});
  module.add("ffn_down_exps.weight", "experts.down_proj", {count, outer, inner});
  ungated(module.under("", "shared_experts."), "_shexp",
          {config.count("moe_shared_expert_intermediate_size"), width});
}

void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const std::string pattern = pattern_of(config);
  const Rules body = embedding_and_head(config, all, {.embedding = "embeddings"});
  body.weight("output_norm", "norm_f", {sizes.width});
  all.leave_out("mtp.");
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const Rules layer = body.layer(i);
    const Rules mixer = layer.under("", "mixer.");
    layer.weight("attn_norm", "norm", {sizes.width});
    if (pattern[i] == kMamba) mamba(config, mixer);
    if (pattern[i] == kAttention) attention(mixer, sizes);
    if (pattern[i] == kExperts) mixture(config, mixer);
    if (pattern[i] == kDense)
      ungated(mixer, "", {config.count("intermediate_size"), sizes.width},
              config.is_on("mlp_bias"));
  }
}

Architecture dense() {
  return {
      .model_type = "nemotron_h",
      .stem = "NemotronH",
      .gguf_name = "nemotron_h",
      .settings = mamba_sizes() + Settings{count("context_length", "max_position_embeddings"),
                                           count("embedding_length", "hidden_size"),
                                           count("attention.head_count", "num_attention_heads"),
                                           token_table(),
                                           head_size(),
                                           rms_epsilon("layer_norm_epsilon"),
                                           {write_layers, restore_layers},
                                           shown_by("mlp_bias", ".ffn_up.bias")},
      .rules = rules,
      .defaults = R"({"max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5, "head_dim": 128,
                      "num_key_value_heads": 8, "mamba_n_groups": 8, "mamba_d_conv": 4,
                      "mamba_d_state": 128, "mamba_conv_bias": true, "n_shared_experts": 1,
                      "routed_scaling_factor": 1, "norm_topk_prob": true})",
      .assumed = R"({"mlp_hidden_act": ["relu2"], "mamba_hidden_act": ["silu", "swish"],
                     "use_bias": [false], "mamba_proj_bias": [false], "sliding_window": [null]})",
      .aliases = R"({"mamba_n_heads": "mamba_num_heads", "mamba_d_head": "mamba_head_dim",
                     "mamba_n_groups": "n_groups", "mamba_d_state": "ssm_state_size",
                     "mamba_d_conv": "conv_kernel", "mamba_conv_bias": "use_conv_bias",
                     "num_local_experts": "n_routed_experts"})",
      // Its attention has no positions, whatever the config says of rope.
      .harmless =
          "num_hidden_layers attention_head_dim chunk_size use_conv_bias expand intermediate_size "
          "norm_eps "
          "rms_norm_eps mamba_ssm_cache_dtype use_mamba_kernels rescale_prenorm_residual "
          "residual_in_fp32 time_step_floor time_step_max time_step_min time_step_rank rope_theta "
          "partial_rotary_factor mtp_layers_block_type mtp_hybrid_override_pattern "
          "num_nextn_predict_layers moe_shared_expert_overlap moe_intermediate_size "
          "moe_latent_size "
          "moe_shared_expert_intermediate_size n_group topk_group n_routed_experts "
          "n_shared_experts "
          "norm_topk_prob num_experts_per_tok routed_scaling_factor",
      .prefix = "backbone.",
  };
}

Architecture with_experts() {
  Architecture architecture = dense();
  architecture.gguf_name = "nemotron_h_moe";
  architecture.settings =
      architecture.settings + expert_counts() + routing() +
      Settings{expert_length(),
               count("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"),
               count_or_null("moe_latent_size", "moe_latent_size")};
  architecture.fits_config = [](const Json& config) {
    return pattern_in(config["layers_block_type"], config["hybrid_override_pattern"])
               .find(kExperts) != std::string::npos;
  };
  return architecture;
}

}  // namespace
}  // namespace nemotron

void add_nemotron(Families& all) {
  all.texts.push_back(nemotron::dense());
  all.texts.push_back(nemotron::with_experts());
}

}  // namespace anyweights::llm
