#pragma once

#include "anyweights/convert.h"

namespace anyweights::adapters {

/// Whether GGUF output of `model` is to be an adapter for llama.cpp's --lora.
bool becomes_gguf_adapter(const Checkpoint& model, const ConvertOptions& options);

/// Throws if that can do less than the adapter does, or if there is no config of its base.
Checkpoint as_gguf_adapter(Checkpoint model, const ConvertOptions& options);

}  // namespace anyweights::adapters
