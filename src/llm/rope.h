// Rotary positions, which config.json has in three forms, and GGUF partly as tensors.
#pragma once

#include <string_view>

#include "anyweights/checkpoint.h"
#include "llm/config.h"

namespace anyweights::llm {

/// Adds the keys and tensors to `model`, or throws if llama.cpp has no such rope.
void write_rope(const Config& config, Checkpoint& model);

void restore_rope(const Checkpoint& model, const Architecture& architecture, Fields& config);

/// Whether a GGUF tensor is one of those that stand for settings.
bool is_rope_tensor(std::string_view name);

}  // namespace anyweights::llm
