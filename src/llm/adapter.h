// Adapters and GGUF: writing llama.cpp's LoRA format, and merging other adapters into a GGUF.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "llm/config.h"

namespace anyweights::llm {

/// Whether `model` is a GGUF of an architecture whose names in Hugging Face are known.
bool has_hub_names_for(const Checkpoint& model);
Config config_of_gguf(const Checkpoint& model);

/// Runs `change` on such a GGUF under Hugging Face's names and layouts, and converts back the
/// tensors that it changed. The others keep their stored bytes.
Checkpoint changed_under_hub_names(Checkpoint model,
                                   const std::function<Checkpoint(Checkpoint)>& change);

/// The weights that a model of this config has in Hugging Face, with no values.
std::vector<Tensor> hub_weights_of(const Config& config);

/// A LoRA's update of one of those weights: the product of two F32 matrices, times `scale`.
struct LowRank {
  std::string weight;
  Tensor left;
  Tensor right;
  double scale = 1;
};

Checkpoint adapter_for_gguf(std::span<const LowRank> products, const Config& config);

/// Empty unless `model` is a GGUF adapter. Zero if it states no alpha.
std::optional<double> alpha_of_adapter(const Checkpoint& model);

}  // namespace anyweights::llm
