// Falcon-H1: attention and Mamba side by side. llama.cpp has none of its many multipliers, so they
// go into the weights.

#include "llm/architectures/list.h"
#include "llm/architectures/mamba.h"

namespace anyweights::llm {
namespace falcon_h1 {
namespace {

// All are 1 if the field is absent.
std::vector<double> multipliers(const Config& config, std::string_view field, std::size_t count) {
  std::vector<double> all;
  for (const Json& item : config[field].items()) all.push_back(config.positive(item, field));
  if (!config[field]) all.assign(count, 1);
  config.require(all.size() == count, field);
  return all;
}

double multiplier(const Config& config, std::string_view field) {
  return config[field] ? config.positive(field) : 1;
}

// The rows are those of the gate, the input, B, C and the time step.
Changes of_mamba_input(const Config& config) {
  const Mamba sizes(config);
  const std::uint64_t states = sizes.groups * sizes.state;
  const Shape rows = {sizes.inner, sizes.inner, states, states, sizes.heads};
  const std::vector<double> factors = multipliers(config, "ssm_multipliers", rows.size());
  std::vector<std::pair<std::uint64_t, Changes>> runs(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i)
    runs[i] = {rows[i], {scaled(factors[i] * multiplier(config, "ssm_in_multiplier"))}};
  return {by_rows(runs)};
}

void scaled_attention(const Config& config, const Rules& module) {
  const Sizes sizes(config);
  const double input = multiplier(config, "attention_in_multiplier");
  module.weight("attn_q", "q_proj", {sizes.queries(), sizes.width}, {scaled(input)});
  module.weight("attn_k", "k_proj", {sizes.keys(), sizes.width},
                {scaled(input * multiplier(config, "key_multiplier"))});
  module.weight("attn_v", "v_proj", {sizes.keys(), sizes.width}, {scaled(input)});
  module.weight("attn_output", "o_proj", {sizes.width, sizes.queries()},
                {scaled(multiplier(config, "attention_out_multiplier"))});
}

void rules(const Config& config, const Rules& all) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("intermediate_size");
  const double of_embedding = multiplier(config, "embedding_multiplier");
  const double of_head = multiplier(config, "lm_head_multiplier");
  const std::vector<double> of_network = multipliers(config, "mlp_multipliers", 2);
  const MambaChanges of_mamba{of_mamba_input(config),
                              {scaled(multiplier(config, "ssm_out_multiplier"))},
                              config.is_on("mamba_rms_norm")};
  config.require(!config.is_on("mamba_norm_before_gate") || !of_mamba.has_norm,
                 "mamba_norm_before_gate", "false");
  const Rules body =
      embedding_and_head(config, all,
                         {.head = of_head == of_embedding ? Head::optional : Head::required,
                          .of_embedding = {scaled(of_embedding)},
                          .of_head = {scaled(of_head)}});
  body.weight("output_norm", "final_layernorm", {width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    layer.weight("attn_norm", "input_layernorm", {width});
    scaled_attention(config, layer.under("", "self_attn."));
    mamba(config, layer.under("", "mamba."), of_mamba);
    layer.add("ffn_norm", "pre_ff_layernorm.weight", {width});
    layer.weight("ffn_gate", "feed_forward.gate_proj", {inner, width}, {scaled(of_network[0])});
    layer.weight("ffn_up", "feed_forward.up_proj", {inner, width});
    layer.weight("ffn_down", "feed_forward.down_proj", {width, inner}, {scaled(of_network[1])});
  }
}

void restore_mamba(const Stored& stored, Fields& fields) {
  fields.set_count("mamba_d_ssm", stored.count("ssm.inner_size").value_or(0));
  fields.set_flag("mamba_rms_norm", stored.has_tensor("blk.0.ssm_norm.weight"));
  fields.set_flag("mamba_norm_before_gate", false);
}

}  // namespace
}  // namespace falcon_h1

void add_falcon_h1(Families& all) {
  all.texts.push_back({
      .model_type = "falcon_h1",
      .stem = "FalconH1",
      .gguf_name = "falcon-h1",
      .settings =
          decoder_sizes() + mamba_sizes() +
          Settings{rope(),
                   {{}, falcon_h1::restore_mamba},
                   kept("embedding_multiplier lm_head_multiplier mlp_multipliers key_multiplier "
                        "attention_in_multiplier attention_out_multiplier ssm_multipliers "
                        "ssm_in_multiplier ssm_out_multiplier")},
      .rules = falcon_h1::rules,
      .defaults =
          R"({"max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "num_key_value_heads": 8,
                      "mamba_d_ssm": 1024, "mamba_n_heads": 128, "mamba_d_head": "auto",
                      "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2,
                      "mamba_conv_bias": true, "mamba_norm_before_gate": true})",
      .assumed = merged(kSilu, R"({"mamba_proj_bias": [false], "projectors_bias": [false],
                                   "mamba_use_mlp": [true], "attn_layer_indices": [null]})"),
      .harmless = "mamba_chunk_size mamba_expand mlp_expansion_factor",
  });
}

}  // namespace anyweights::llm
