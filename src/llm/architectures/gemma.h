// What the generations of Gemma share.
#pragma once

#include "llm/architectures/decoder.h"

namespace anyweights::llm {

constexpr const char* kGemmaGelu = R"({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new"]})";

Setting final_cap();

/// The norms before and after both the attention and the feed-forward network.
void four_norms(const Rules& layer, std::uint64_t width, const Changes& changes = {});

/// Gemma 3n and 4 give each layer a small embedding of its own. These add what is shared, and what
/// one layer has.
void per_layer_embedding(const Config& config, const Rules& body);
void per_layer_input(const Config& config, const Rules& layer);

/// The first layer that takes its keys and values from an earlier one, or else the number of
/// layers.
std::uint64_t first_sharing_layer(const Config& config, const Flags& slides);

}  // namespace anyweights::llm
