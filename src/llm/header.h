// All the settings of an architecture at once: from a config to GGUF metadata, and back.
#pragma once

#include "anyweights/checkpoint.h"
#include "llm/architectures.h"

namespace anyweights::llm {

/// The GGUF metadata that `config` implies. Its only tensors are those that hold settings, such as
/// RoPE's frequencies. Throws if llama.cpp would not compute what transformers does.
Checkpoint header_of(const Config& config);

/// Adds a field to those that the metadata keeps for restoring config.json (`Header::kept`).
void keep_field(Metadata& metadata, std::string_view field, std::string json);

/// The architecture of a GGUF, or null if `families` does not have it.
const Architecture* find_architecture(const Checkpoint& model);

/// Records the `model_type` in the metadata, unless `find_architecture` finds it without that.
void name_architecture(Checkpoint& model, const Architecture& architecture);

/// The fields of config.json for a GGUF of that architecture.
Fields restore_fields(const Checkpoint& model, const Architecture& architecture);

/// Throws unless converting `restored` again gives the settings of `model`. Adds a note on the keys
/// that it would not give.
void check_restored(const Config& restored, Checkpoint& model);

/// Drops the layers for multi-token prediction, which other converters keep.
Checkpoint without_draft_layers(Checkpoint model);

}  // namespace anyweights::llm
