// All the settings of an architecture at once: from a config to GGUF metadata, and back.
#pragma once

#include "anyweights/checkpoint.h"
#include "llm/architectures.h"

namespace anyweights::llm {

/// A model with the metadata that `config` implies, and with only such tensors as stand for
/// settings. Throws if llama.cpp would not compute what transformers does.
Checkpoint header_of(const Config& config);

/// Adds to what `Header::kept` had.
void keep_field(Metadata& metadata, std::string_view field, std::string json);

/// Null if the list does not have the architecture of a GGUF.
const Architecture* find_architecture(const Checkpoint& model);

/// Has the metadata say which architecture it is, unless `find_architecture` sees that anyway.
void name_architecture(Checkpoint& model, const Architecture& architecture);

/// The fields of config.json for a GGUF of that architecture.
Fields restore_fields(const Checkpoint& model, const Architecture& architecture);

/// Throws unless `restored` leads back to the settings of `model`. Notes the keys that it lacks.
void check_restored(const Config& restored, Checkpoint& model);

/// Without the layers that only draft tokens, which other converters keep.
Checkpoint without_draft_layers(Checkpoint model);

}  // namespace anyweights::llm
