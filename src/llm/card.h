// The model card (README.md) and the sampling defaults (generation_config.json), as GGUF metadata.
#pragma once

#include "anyweights/checkpoint.h"
#include "llm/folder_reader.h"

namespace anyweights::llm {

/// Writes the name, the licence and the base models, from the card's YAML front matter. If that
/// cannot be read, a note says so.
void write_card(const FolderReader& folder, Checkpoint& model);

void write_sampling(const FolderReader& folder, Checkpoint& model);

/// Puts generation_config.json into `folder`, if there is anything to say. `config` has the ids of
/// the special tokens.
void restore_sampling(const Metadata& metadata, const Json& config, ModelFolder& folder);

}  // namespace anyweights::llm
