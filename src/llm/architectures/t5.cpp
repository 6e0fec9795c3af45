// T5 and Flan-T5, whole or as their encoder alone.

#include <fmt/format.h>
#include <cmath>

#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace t5 {
namespace {

bool is_gated(const Config& config) { return config["feed_forward_proj"].text() == "gated-gelu"; }

// The first T5 scales what goes into its head, and says so by being tied.
bool scales_output(const Config& config) {
  return config["scale_decoder_outputs"] ? config.is_on("scale_decoder_outputs")
                                         : config.is_on("tie_word_embeddings");
}

void attention_of(const Config& config, const Rules& step, std::string_view kind,
                  std::string_view module) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("num_attention_heads") * config.count("head_dim");
  step.weight(fmt::format("{}_norm", kind), "layer_norm", {width});
  const Rules own = step.under(fmt::format("{}_", kind), fmt::format("{}.", module));
  for (const char* name : {"q", "k", "v"}) own.weight(name, name, {inner, width});
  own.weight("o", "o", {width, inner});
}

void feed_forward(const Config& config, const Rules& step) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("intermediate_size");
  step.weight("ffn_norm", "layer_norm", {width});
  const Rules network = step.under("", "DenseReluDense.");
  if (is_gated(config)) {
    gated_feed_forward(network, width, inner, {"wi_0", "wi_1", "wo"});
  } else {
    network.weight("ffn_up", "wi", {inner, width});
    network.weight("ffn_down", "wo", {width, inner});
  }
}

void stack(const Config& config, const Rules& side, std::uint64_t layers, bool is_decoder) {
  const Shape positions = {config.count("relative_attention_num_buckets"),
                           config.count("num_attention_heads")};
  side.tie("embed_tokens.weight", "shared.weight");
  side.weight("blk.0.attn_rel_b", "block.0.layer.0.SelfAttention.relative_attention_bias",
              positions);
  if (is_decoder) {
    Rule& unused =
        side.weight("blk.0.cross_attn_rel_b",
                    "block.0.layer.1.EncDecAttention.relative_attention_bias", positions);
    unused.is_optional = unused.is_one_way = true;
  }
  for (std::uint64_t i = 0; i < layers; ++i) {
    const Rules layer = side.layer(i, "block");
    attention_of(config, layer.under("", "layer.0."), "attn", "SelfAttention");
    if (is_decoder)
      attention_of(config, layer.under("", "layer.1."), "cross_attn", "EncDecAttention");
    feed_forward(config, layer.under("", is_decoder ? "layer.2." : "layer.1."));
  }
}

std::uint64_t decoder_layers(const Config& config) {
  return config["num_decoder_layers"] ? config.layers("num_decoder_layers") : config.layers();
}

void encoder_rules(const Config& config, const Rules& all) {
  all.weight("token_embd", "shared", {kAnyRows, config.count("hidden_size")});
  stack(config, all.under("enc.", "encoder."), config.layers(), false);
  all.weight("enc.output_norm", "encoder.final_layer_norm", {config.count("hidden_size")});
}

void whole_rules(const Config& config, const Rules& all) {
  const std::uint64_t width = config.count("hidden_size");
  encoder_rules(config, all);
  stack(config, all.under("dec.", "decoder."), decoder_layers(config), true);
  all.weight("dec.output_norm", "decoder.final_layer_norm", {width},
             {scaled(scales_output(config) ? 1 / std::sqrt(static_cast<double>(width)) : 1)});
  all.tie("lm_head.weight", "shared.weight");
  all.weight("output", "lm_head", {kAnyRows, width}).is_optional = true;
}

void write_network(const Config& config, Header& /*header*/) {
  config.require(is_gated(config) || config["feed_forward_proj"].text() == "relu",
                 "feed_forward_proj");
  const std::string_view usual = is_gated(config) ? "gelu" : "relu";
  config.require(config["dense_act_fn"].text().value_or(usual).starts_with(usual), "dense_act_fn");
}

void restore_network(const Stored& stored, Fields& fields) {
  fields.set_text("feed_forward_proj",
                  stored.has_tensor("enc.blk.0.ffn_gate.weight") ? "gated-gelu" : "relu");
}

void write_decoder(const Config& config, Header& header) {
  config.require(decoder_layers(config) <= config.layers(), "num_decoder_layers",
                 "at most num_layers");
  header.set_count("decoder_block_count", decoder_layers(config));
  if (scales_output(config)) header.kept.set_flag("scale_decoder_outputs", true);
}

// Other converters leave the scale out, and llama.cpp then computes without it.
void restore_decoder(const Stored& stored, Fields& fields) {
  fields.set_count("num_decoder_layers",
                   stored.count("decoder_block_count").value_or(stored.layers()));
  fields.set_flag("scale_decoder_outputs", stored.kept("scale_decoder_outputs").flag() == true);
}

Architecture common() {
  return {
      .model_type = "t5",
      .stem = "T5",
      .gguf_name = "t5",
      .settings = basic_sizes() + Settings{feed_forward_length(),
                                           head_size(),
                                           rms_epsilon("layer_norm_epsilon"),
                                           count("attention.relative_buckets_count",
                                                 "relative_attention_num_buckets"),
                                           {write_network, restore_network}},
      .defaults = R"({"max_position_embeddings": 512, "layer_norm_epsilon": 1e-6, "head_dim": 64,
                      "relative_attention_num_buckets": 32, "feed_forward_proj": "relu",
                      "tie_word_embeddings": true})",
      .assumed = R"({"relative_attention_max_distance": [128]})",
      .aliases =
          R"({"hidden_size": "d_model", "num_attention_heads": "num_heads", "head_dim": "d_kv",
                     "num_hidden_layers": "num_layers", "intermediate_size": "d_ff",
                     "max_position_embeddings": "n_positions"})",
      .harmless = "is_encoder_decoder is_gated_act num_decoder_layers scale_decoder_outputs",
      .prefix = "",
      .usual_class = "ForConditionalGeneration",
  };
}

Architecture encoder() {
  Architecture architecture = common();
  architecture.gguf_name = "t5encoder";
  architecture.settings.push_back(fixed_flag("attention.causal", false));
  architecture.rules = encoder_rules;
  architecture.usual_class = "EncoderModel";
  architecture.fits_config = [](const Json& config) {
    return config["architectures"].to_json() == R"(["T5EncoderModel"])";
  };
  return architecture;
}

Architecture whole() {
  Architecture architecture = common();
  architecture.settings.push_back(
      count_or_zero("decoder_start_token_id", "decoder_start_token_id"));
  architecture.settings.push_back({write_decoder, restore_decoder});
  architecture.rules = whole_rules;
  return architecture;
}

}  // namespace
}  // namespace t5

void add_t5(Families& all) {
  all.texts.push_back(t5::whole());
  all.texts.push_back(t5::encoder());
}

}  // namespace anyweights::llm
