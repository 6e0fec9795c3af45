#include "llm/architectures/vision.h"

#include <fmt/format.h>

#include <cmath>

#include "core/errors.h"
#include "core/names.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

void write_activation(const Config& config, Header& header) {
  const std::string_view name = config["hidden_act"].text().value_or("");
  config.require(has_word("silu swish gelu gelu_new gelu_pytorch_tanh quick_gelu", name),
                 "hidden_act");
  if (name != "quick_gelu")
    header.set_flag(name.starts_with("gelu") ? "use_gelu" : "use_silu", true);
}

void restore_activation(const Stored& stored, Fields& fields) {
  if (stored.number("use_silu") == 1) fields.set_text("hidden_act", "silu");
  if (stored.number("use_gelu") == 1) fields.set_text("hidden_act", "gelu_pytorch_tanh");
}

// llama.cpp divides by 255, takes the mean away, and divides by the deviation.
Setting channel_statistic(std::string_view name, double neutral) {
  const std::string key = fmt::format("vision.{}", name);
  const std::string field = fmt::format("processor:{}", name);
  return {[=](const Config& config, Header& header) {
            std::vector<double> values;
            for (const Json& item : config[field].items())
              values.push_back(item.number().value_or(NAN));
            if (const auto one = config[field].number()) values.assign(3, *one);
            if (config["processor:do_normalize"].flag() == false) values.assign(3, neutral);
            if (values.size() != 3 || !(std::fabs(values[0] + values[1] + values[2]) < 1e30)) {
              throw unsupported(
                  config.name(), fmt::format("has no {} of three channels beside it", name),
                  "copy preprocessor_config.json or processor_config.json from the base model.");
            }
            for (double& value : values) value = static_cast<float>(value);
            header.model.metadata.set(gguf::list_entry(header.prefix + key, DType::F32, values));
          },
          [=](const Stored& stored, Fields& fields) {
            const auto values = gguf::find_numbers(stored.model().metadata, stored.whole_key(key));
            fields.set(field, gguf::list_entry({}, DType::F32, values).text);
          }};
}

void write_kind(const Config& config, Header& header) {
  config.require(config["processor:do_rescale"].flag() != false, "processor:do_rescale", "true");
  const double factor = config["processor:rescale_factor"].number().value_or(1.0 / 255);
  config.require(std::fabs((factor * 255) - 1) < 1e-6, "processor:rescale_factor", "1/255");
  for (const std::string_view field : {"num_channels", "in_channels"})
    config.require(config[field].count().value_or(3) == 3, field, "3");
  config.require(
      config["head_dim"].count().value_or(TowerSizes(config).head) == TowerSizes(config).head,
      "head_dim", "the width divided by the heads");
  header.set_flag("has_vision_encoder", true);
  header.set_text("projector_type", config.architecture().gguf_name);
}

}  // namespace

TowerSizes::TowerSizes(const Config& config)
    : width(config.count("hidden_size")),
      inner(config.count("intermediate_size")),
      head(width / config.count("num_attention_heads")),
      patch(config.count("patch_size")),
      text_width(config.count("model:hidden_size")) {}

Settings tower_settings() {
  return {{write_kind},
          count("vision.embedding_length", "hidden_size"),
          count("vision.feed_forward_length", "intermediate_size"),
          count("vision.block_count", "num_hidden_layers"),
          count("vision.attention.head_count", "num_attention_heads"),
          count("vision.patch_size", "patch_size"),
          count("vision.projection_dim", "model:hidden_size"),
          {write_activation, restore_activation},
          channel_statistic("image_mean", 0),
          channel_statistic("image_std", 1),
          kept("hidden_act processor:image_processor_type processor:size processor:resample "
               "processor:patch_size processor:merge_size processor:temporal_patch_size "
               "processor:min_pixels processor:max_pixels processor:max_image_size "
               "processor:max_soft_tokens processor:pooling_kernel_size processor:max_patches "
               "processor:do_image_splitting processor:image_seq_length model:image_token_id "
               "model:image_token_index model:video_token_id model:vision_start_token_id "
               "model:vision_end_token_id model:boi_token_index model:eoi_token_index "
               "model:boi_token_id model:eoi_token_id")};
}

Setting image_size() { return count("vision.image_size", "image_size"); }

Setting tower_epsilon(std::string_view field) {
  return real("vision.attention.layer_norm_epsilon", field);
}

Setting fixed_tower_epsilon(double value) {
  return {[value](const Config&, Header& header) {
    header.set_real("vision.attention.layer_norm_epsilon", value);
  }};
}

Setting tower_rope(double theta) {
  return {[theta](const Config& config, Header&) {
    const Json parameters = config["rope_parameters"];
    config.require(config["rope_theta"].number().value_or(theta) == theta, "rope_theta");
    config.require(
        parameters["rope_theta"].number().value_or(theta) == theta &&
            has_word("default axial", parameters["rope_type"].text().value_or("default")),
        "rope_parameters");
  }};
}

Setting uneven_feed_forward() {
  return {[](const Config& config, Header&) {
    config.require(config.count("intermediate_size") != config.count("hidden_size"),
                   "intermediate_size");
  }};
}

void tower_attention(const Rules& module, std::uint64_t width, const Attention& options,
                     std::uint64_t head) {
  const Changes for_rope = options.interleaves ? Changes{interleaved(head)} : Changes();
  module.weight_and_bias("attn_q", "q_proj", {width, width}, options.has_bias, for_rope);
  module.weight_and_bias("attn_k", "k_proj", {width, width}, options.has_bias, for_rope);
  module.weight_and_bias("attn_v", "v_proj", {width, width}, options.has_bias);
  module.weight_and_bias("attn_out", options.output, {width, width}, options.has_bias);
}

void siglip(const Config& config, const Rules& tower) {
  const TowerSizes sizes(config);
  const std::uint64_t side = config.count("image_size") / sizes.patch;
  tower.weight_and_bias("v.patch_embd", "embeddings.patch_embedding",
                        {sizes.width, 3, sizes.patch, sizes.patch}, true);
  tower.weight("v.position_embd", "embeddings.position_embedding", {side * side, sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = tower.layer(i, "encoder.layers", "v.blk");
    layer.weight_and_bias("ln1", "layer_norm1", {sizes.width}, true);
    tower_attention(layer.under("", "self_attn."), sizes.width,
                    {.has_bias = true, .output = "out_proj"});
    layer.weight_and_bias("ln2", "layer_norm2", {sizes.width}, true);
    layer.weight_and_bias("ffn_up", "mlp.fc1", {sizes.inner, sizes.width}, true);
    layer.weight_and_bias("ffn_down", "mlp.fc2", {sizes.width, sizes.inner}, true);
  }
  tower.weight_and_bias("v.post_ln", "post_layernorm", {sizes.width}, true);
  tower.leave_out("head.");
}

}  // namespace anyweights::llm
