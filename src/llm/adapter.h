// Adapters and llama.cpp: its own format for them, and a GGUF as the base of any other.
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

/// Gives `change` such a model as a folder would have it. What that leaves alone stays as it is
/// stored.
Checkpoint changed_under_hub_names(Checkpoint model,
                                   const std::function<Checkpoint(Checkpoint)>& change);

/// The weights that a model of this config has in Hugging Face, with no values.
std::vector<Tensor> hub_weights_of(const Config& config);

/// What is added to one of those: the product of two F32 matrices, times `scale`.
struct LowRank {
  std::string weight;
  Tensor left;
  Tensor right;
  double scale = 1;
};

Checkpoint adapter_for_gguf(std::span<const LowRank> products, const Config& config);

/// Empty unless `model` is such an adapter.
std::optional<double> alpha_of_adapter(const Checkpoint& model);

}  // namespace anyweights::llm
