// What a folder says of its model besides how it computes: its card, and how to sample from it.
#pragma once

#include "anyweights/checkpoint.h"
#include "llm/folder_reader.h"

namespace anyweights::llm {

/// The name, the licence and the bases, from the head of README.md. If that cannot be read, a note
/// says so.
void write_card(const FolderReader& folder, Checkpoint& model);

void write_sampling(const FolderReader& folder, Checkpoint& model);

/// Puts generation_config.json into `folder`, if there is anything to say. `config` has the ids of
/// the special tokens.
void restore_sampling(const Metadata& metadata, const Json& config, ModelFolder& folder);

}  // namespace anyweights::llm
