// DeepSeek V2 and V3, with Kimi K2 and GLM-4.7-Flash: latent attention, and dense layers before
// experts.

#include <algorithm>

#include "llm/architectures/experts.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace deepseek {
namespace {

constexpr std::string_view kDenseKey = "leading_dense_block_count";

struct Latent {
  explicit Latent(const Config& config)
      : width(config.count("hidden_size")),
        heads(config.count("num_attention_heads")),
        query_rank(config.count_or_zero("q_lora_rank")),
        rank(config.count("kv_lora_rank")),
        rope_dim(config.count("qk_rope_head_dim")),
        nope_dim(config.count("qk_nope_head_dim")),
        value(config.count("v_head_dim")) {}

  std::uint64_t width;
  std::uint64_t heads;
  std::uint64_t query_rank;
  std::uint64_t rank;
  // A query or key head has a part with RoPE and a part without.
  std::uint64_t rope_dim;
  std::uint64_t nope_dim;
  std::uint64_t value;
};

// llama.cpp runs it as attention with one head of keys and values, which is the latent itself.
void write_latent(const Config& config, Header& header) {
  const Latent latent(config);
  // llama.cpp recognizes the Lite models by their layer count, and reads no query rank for them.
  const std::uint64_t layers = config.layers();
  const bool seems_lite =
      layers == 26 || layers == 27 || (layers == 48 && config["vocab_size"].count() == 128256);
  config.require(!seems_lite || latent.query_rank == 0, "q_lora_rank",
                 "none with this many layers");
  header.set_count(kKeyHeadsKey, 1);
  header.set_count("attention.key_length", latent.rank + latent.rope_dim);
  header.set_count("attention.value_length", latent.rank);
  header.set_count("attention.key_length_mla", latent.nope_dim + latent.rope_dim);
}

void restore_latent(const Stored& stored, Fields& fields) {
  const std::uint64_t rope_dim = stored.count("rope.dimension_count").value_or(0);
  fields.set_count("num_key_value_heads", stored.count("attention.head_count").value_or(0));
  fields.set_count("qk_rope_head_dim", rope_dim);
  fields.set_count("qk_nope_head_dim",
                   stored.count("attention.key_length_mla").value_or(rope_dim) - rope_dim);
}

std::uint64_t dense_layers(const Config& config) {
  const auto kinds = layer_kinds(config, "dense sparse", "mlp_layer_types");
  const std::uint64_t given = config.count_or_zero("first_k_dense_replace");
  if (kinds.empty()) return given;
  config.require(std::ranges::is_sorted(kinds), "mlp_layer_types", "the dense layers first");
  return static_cast<std::uint64_t>(std::ranges::count(kinds, "dense"));
}

void write_dense_layers(const Config& config, Header& header) {
  header.set_count(kDenseKey, dense_layers(config));
}

void restore_layer_list(const Stored& stored, Fields& fields) {
  std::vector<std::string> kinds(stored.layers(), "sparse");
  std::fill_n(kinds.begin(), std::min(stored.count(kDenseKey).value_or(0), stored.layers()),
              "dense");
  fields.set_texts("mlp_layer_types", kinds);
}

void latent_attention(const Latent& latent, const Rules& module) {
  const std::uint64_t queries = latent.heads * (latent.nope_dim + latent.rope_dim);
  if (latent.query_rank == 0) {
    module.weight("attn_q", "q_proj", {queries, latent.width});
  } else {
    module.weight("attn_q_a", "q_a_proj", {latent.query_rank, latent.width});
    module.weight("attn_q_a_norm", "q_a_layernorm", {latent.query_rank});
    module.weight("attn_q_b", "q_b_proj", {queries, latent.query_rank});
  }
  module.weight("attn_kv_a_mqa", "kv_a_proj_with_mqa",
                {latent.rank + latent.rope_dim, latent.width});
  module.weight("attn_kv_a_norm", "kv_a_layernorm", {latent.rank});
  const auto by_head = [&](std::uint64_t rows) {
    return reshaped({latent.heads * rows, latent.rank}, {latent.heads, rows, latent.rank});
  };
  module.split("kv_b_proj.weight", {latent.heads * (latent.nope_dim + latent.value), latent.rank},
               0,
               {{"attn_k_b.weight", latent.nope_dim, {by_head(latent.nope_dim), transposed()}},
                {"attn_v_b.weight", latent.value, {by_head(latent.value)}}});
  module.weight("attn_output", "o_proj", {latent.width, latent.heads * latent.value});
}

template <bool has_router_bias>
void rules(const Config& config, const Rules& all) {
  const Latent latent(config);
  const std::uint64_t dense = dense_layers(config);
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {latent.width});
  leave_out_draft_layers(config, body);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, latent.width);
    latent_attention(latent, layer.under("", "self_attn."));
    if (i < dense) {
      gated_feed_forward(layer.under("", "mlp."), latent.width, config.count("intermediate_size"));
    } else {
      routed_and_shared(config, layer.under("", "mlp."), has_router_bias);
    }
  }
}

Architecture latent_model(std::string_view model_type, std::string_view stem, const Settings& own,
                          std::string_view defaults) {
  const auto rope_dim = [](const Config& config) { return config.count("qk_rope_head_dim"); };
  return {
      .model_type = model_type,
      .stem = stem,
      .gguf_name = "deepseek2",
      .settings =
          basic_sizes() + expert_counts() + own +
          Settings{feed_forward_length(),
                   expert_length(),
                   rms_epsilon(),
                   count_or_null("attention.q_lora_rank", "q_lora_rank"),
                   count("attention.kv_lora_rank", "kv_lora_rank"),
                   count("attention.value_length_mla", "v_head_dim"),
                   {write_latent, restore_latent},
                   {write_dense_layers, count_or_zero(kDenseKey, "first_k_dense_replace").restore},
                   rope({.kinds = "default yarn", .yarn = Rope::Yarn::deepseek, .head = rope_dim})},
      .rules = rules<true>,
      .defaults = merged(R"({"rms_norm_eps": 1e-6, "kv_lora_rank": 512, "q_lora_rank": 1536,
                             "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128,
                             "n_shared_experts": 1, "norm_topk_prob": true, "num_mtp_layers": 1})",
                         defaults),
      .assumed = merged(kSilu, R"({"rope_interleave": [true], "moe_layer_freq": [1],
                                   "scoring_func": ["sigmoid"], "topk_method": ["noaux_tc"]})"),
      .aliases = R"({"num_local_experts": "n_routed_experts"})",
      .harmless = "head_dim qk_head_dim num_key_value_heads",
      .unadapted = "attn_q attn_q_a attn_q_b attn_kv_a_mqa output",
  };
}

// V2 may choose among groups by their best expert. llama.cpp only knows V3's way, by their best
// two.
Architecture version2() {
  Architecture architecture = latent_model(
      "deepseek_v2", "DeepseekV2",
      {count("expert_shared_count", "n_shared_experts"),
       real("expert_weights_scale", "routed_scaling_factor", 1),
       fixed_flag("expert_weights_norm", false), fixed_count("expert_group_count", 1),
       fixed_count("expert_group_used_count", 1), gating(false)},
      R"({"n_shared_experts": 2, "norm_topk_prob": false, "routed_scaling_factor": 1})");
  architecture.rules = rules<false>;
  architecture.assumed =
      merged(architecture.assumed, R"({"scoring_func": ["softmax"], "topk_method": ["greedy"],
                                                          "norm_topk_prob": [false]})");
  architecture.harmless = "head_dim qk_head_dim num_key_value_heads n_group topk_group";
  architecture.fits_gguf = [](const Stored& stored) {
    return std::ranges::none_of(stored.model().tensors, [](const Tensor& tensor) {
      return tensor.name.ends_with(".exp_probs_b.bias");
    });
  };
  return architecture;
}

}  // namespace
}  // namespace deepseek

void add_deepseek(Families& all) {
  const Settings sigmoid = routing() + Settings{gating()};
  all.texts.push_back(deepseek::version2());
  all.texts.push_back(
      deepseek::latent_model("deepseek_v3", "DeepseekV3", sigmoid,
                             R"({"routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4,
                                        "first_k_dense_replace": 3})"));
  all.texts.back().other_types = "kimi_k2";
  all.texts.push_back(deepseek::latent_model(
      "glm4_moe_lite", "Glm4MoeLite",
      sigmoid + Settings{{deepseek::write_dense_layers, deepseek::restore_layer_list}},
      R"({"routed_scaling_factor": 1.8, "first_k_dense_replace": 1,
                                        "rms_norm_eps": 1e-5, "q_lora_rank": 768, "v_head_dim": 256,
                                        "qk_nope_head_dim": 192})"));
}

}  // namespace anyweights::llm
