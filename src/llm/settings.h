// The fields of config.json as GGUF metadata, and back.
#pragma once

#include <optional>
#include <string>

#include "anyweights/checkpoint.h"
#include "llm/config.h"

namespace anyweights::llm {

/// A model with the metadata that `config` implies, and with only such tensors as stand for
/// settings. Throws if llama.cpp would not compute what transformers does.
Checkpoint settings_of(const Config& config);

/// Null if the table does not have the architecture of a GGUF.
const Architecture* find_architecture(const Metadata& metadata);

/// The fields of config.json for a GGUF of that architecture.
Fields restore_config(const Checkpoint& model, const Architecture& architecture);

/// Throws unless `restored` leads back to the settings of `model`. Notes the keys that it lacks.
void check_restored(const Config& restored, Checkpoint& model);

}  // namespace anyweights::llm
