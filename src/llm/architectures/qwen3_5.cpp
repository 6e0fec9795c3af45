// Qwen3-Next, Qwen3.5 and Qwen3.6: gated delta nets, with gated attention in every few layers.

#include "llm/architectures/list.h"
#include "llm/architectures/qwen.h"

namespace anyweights::llm {
namespace qwen3_5 {
namespace {

struct DeltaNet {
  explicit DeltaNet(const Config& config)
      : width(config.count("hidden_size")),
        key_heads(config.count("linear_num_key_heads")),
        value_heads(config.count("linear_num_value_heads")),
        head(config.count("linear_key_head_dim")) {}

  std::uint64_t width;
  std::uint64_t key_heads;
  std::uint64_t value_heads;
  std::uint64_t head;

  std::uint64_t repeats() const { return value_heads / key_heads; }
  std::uint64_t keys() const { return key_heads * head; }
  std::uint64_t values() const { return value_heads * head; }
  std::uint64_t channels() const { return (2 * keys()) + values(); }
};

std::uint64_t interval_of(const Config& config) {
  return period_of(config, kLinear, "full_attention_interval", 4);
}

void write_delta_net(const Config& config, Header& header) {
  const DeltaNet net(config);
  config.require(config.count("linear_value_head_dim") == net.head, "linear_value_head_dim",
                 "linear_key_head_dim");
  config.require(net.value_heads % net.key_heads == 0, "linear_num_value_heads");
  header.set_count("ssm.inner_size", net.values());
  header.set_count("full_attention_interval", interval_of(config));
}

void restore_delta_net(const Stored& stored, Fields& fields) {
  fields.set_count("linear_value_head_dim", stored.count("ssm.state_size").value_or(0));
  set_layer_kinds(
      fields, all_but_every(stored.count("full_attention_interval").value_or(4), stored.layers()),
      kLinear);
}

// Qwen3-Next has one projection for queries, keys, values and gates, with a group for each key
// head.
void fused_delta_net(const DeltaNet& net, const Shape& kernel, const Rules& module) {
  const std::uint64_t run = net.repeats() * net.head;
  module.split("in_proj_qkvz.weight", {net.channels() + net.values(), net.width}, 0,
               {{"attn_qkv.weight", net.channels()}, {"attn_gate.weight", net.values()}},
               {rows_gathered({net.head, net.head, run, run})});
  module.weight("ssm_ba", "in_proj_ba", {2 * net.value_heads, net.width});
  module.weight("ssm_conv1d", "conv1d", kernel, {reshaped(kernel, {kernel[0], kernel[2]})});
  module.add("ssm_dt.bias", "dt_bias", {net.value_heads});
  module.add("ssm_a", "A_log", {net.value_heads}, {negative_exp()});
  module.weight("ssm_out", "out_proj", {net.width, net.values()});
}

// In transformers the value heads of one key head are neighbours. For Qwen3.5, llama.cpp wants the
// first value head of every key head, then the second of each, and so on.
void tiled_delta_net(const DeltaNet& net, const Shape& kernel, const Rules& module) {
  const Change of_heads = rows_swapped(net.key_heads, net.repeats());
  const Change of_values = rows_swapped(net.key_heads, net.repeats(), net.head);
  const Change of_channels = by_rows({{2 * net.keys(), {}}, {net.values(), {of_values}}});
  module.weight("attn_qkv", "in_proj_qkv", {net.channels(), net.width}, {of_channels});
  module.weight("attn_gate", "in_proj_z", {net.values(), net.width}, {of_values});
  module.weight("ssm_alpha", "in_proj_a", {net.value_heads, net.width}, {of_heads});
  module.weight("ssm_beta", "in_proj_b", {net.value_heads, net.width}, {of_heads});
  module.weight("ssm_conv1d", "conv1d", kernel,
                {reshaped(kernel, {kernel[0], kernel[2]}), of_channels});
  module.add("ssm_dt.bias", "dt_bias", {net.value_heads}, {of_heads});
  module.add("ssm_a", "A_log", {net.value_heads}, {of_heads, negative_exp()});
  module.weight("ssm_out", "out_proj", {net.width, net.values()},
                {columns_swapped(net.key_heads, net.repeats(), net.head)});
}

// Each head of the queries is followed by its gate.
void gated_attention(const Sizes& sizes, const Rules& module) {
  module.weight("attn_q", "q_proj", {2 * sizes.queries(), sizes.width});
  module.weight("attn_k", "k_proj", {sizes.keys(), sizes.width});
  module.weight("attn_v", "v_proj", {sizes.keys(), sizes.width});
  module.weight("attn_output", "o_proj", {sizes.width, sizes.queries()});
  head_norms(module, sizes.head, {plus_one()});
}

template <auto delta_net, bool has_experts>
void rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const DeltaNet net(config);
  const Flags is_linear = all_but_every(interval_of(config), config.layers());
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width}, {plus_one()});
  all.leave_out("mtp.");
  for (std::uint64_t i = 0; i < is_linear.size(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width, {plus_one()}, "post_attention_norm");
    if (is_linear[i]) {
      delta_net(net, {net.channels(), 1, config.count("linear_conv_kernel_dim")},
                layer.under("", "linear_attn."));
      layer.weight("ssm_norm", "linear_attn.norm", {net.head});
    } else {
      gated_attention(sizes, layer.under("", "self_attn."));
    }
    if (has_experts) {
      experts_and_gated_shared(config, layer.under("", "mlp."));
    } else {
      gated_feed_forward(layer.under("", "mlp."), sizes.width, config.count("intermediate_size"));
    }
  }
}

Architecture hybrid(std::string_view model_type, std::string_view stem, std::string_view gguf_name,
                    const Settings& own, void (*own_rules)(const Config&, const Rules&)) {
  return {
      .model_type = model_type,
      .stem = stem,
      .gguf_name = gguf_name,
      .settings = basic_sizes() + own +
                  Settings{key_heads(),
                           head_size(),
                           rms_epsilon(),
                           count("ssm.conv_kernel", "linear_conv_kernel_dim"),
                           count("ssm.state_size", "linear_key_head_dim"),
                           count("ssm.group_count", "linear_num_key_heads"),
                           count("ssm.time_step_rank", "linear_num_value_heads"),
                           {write_delta_net, restore_delta_net}},
      .rules = own_rules,
      .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "head_dim": 256,
                      "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
                      "linear_value_head_dim": 128, "linear_num_key_heads": 16,
                      "linear_num_value_heads": 32, "partial_rotary_factor": 0.25,
                      "mrope_section": [11, 11, 10]})",
      .assumed = merged(kAllSparse,
                        R"({"attn_output_gate": [true], "output_gate_type": ["swish", "silu"]})"),
      .aliases = kQwenAliases,
      .harmless =
          "mamba_ssm_dtype mtp_num_hidden_layers mtp_use_dedicated_embeddings intermediate_size",
  };
}

}  // namespace
}  // namespace qwen3_5

void add_qwen3_5(Families& all) {
  using qwen3_5::fused_delta_net, qwen3_5::hybrid, qwen3_5::rules, qwen3_5::tiled_delta_net;
  const Setting sections = rope({.may_be_partial = true, .has_sections = true});
  all.texts.push_back(hybrid(
      "qwen3_next", "Qwen3Next", "qwen3next",
      shared_expert_sizes() + Settings{feed_forward_length(), rope({.may_be_partial = true})},
      rules<fused_delta_net, true>));
  all.texts.push_back(hybrid("qwen3_5_text", "Qwen3_5", "qwen35", {feed_forward_length(), sections},
                             rules<tiled_delta_net, false>));
  all.texts.push_back(hybrid("qwen3_5_moe_text", "Qwen3_5Moe", "qwen35moe",
                             shared_expert_sizes() + Settings{sections},
                             rules<tiled_delta_net, true>));
  all.multimodals.push_back({.model_type = "qwen3_5",
                             .stem = "Qwen3_5",
                             .text_types = "qwen3_5_text",
                             .vision_parts = "visual.",
                             .tower = qwen3_tower("qwen3_5_vision")});
  all.multimodals.push_back({.model_type = "qwen3_5_moe",
                             .stem = "Qwen3_5Moe",
                             .text_types = "qwen3_5_moe_text",
                             .vision_parts = "visual.",
                             .tower = qwen3_tower("qwen3_5_moe_vision")});
}

}  // namespace anyweights::llm
