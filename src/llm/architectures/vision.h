// What the vision towers share.
#pragma once

#include "llm/architectures/decoder.h"

namespace anyweights::llm {

/// How many patches along each side make one token.
constexpr std::string_view kScaleFactorKey = "vision.projector.scale_factor";

constexpr const char* kSiglipDefaults =
    R"({"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "image_size": 224,
        "num_attention_heads": 12, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh",
        "layer_norm_eps": 1e-6})";

struct TowerSizes {
  explicit TowerSizes(const Config& config);

  std::uint64_t width;
  std::uint64_t inner;
  std::uint64_t head;
  std::uint64_t patch;
  std::uint64_t text_width;
};

/// The sizes but that of the image, the activation, and how pixels are normalized.
Settings tower_settings();
Setting image_size();
Setting tower_epsilon(std::string_view field);
/// For a tower whose config has none, since transformers always takes 1e-6 or 1e-5.
Setting fixed_tower_epsilon(double value);

/// For a tower whose rotary positions llama.cpp has built in.
Setting tower_rope(double theta);

/// Refuses a feed-forward size equal to the width: llama.cpp tells the up and down projections of
/// these towers apart by their shapes.
Setting uneven_feed_forward();

void tower_attention(const Rules& module, std::uint64_t width, const Attention& options,
                     std::uint64_t head = 0);

/// All of SigLIP, under its own module.
void siglip(const Config& config, const Rules& tower);

}  // namespace anyweights::llm
