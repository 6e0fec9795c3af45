// A tokenizer as the keys under `tokenizer.`.
#pragma once

#include <cstdint>
#include <string>

#include "anyweights/checkpoint.h"
#include "llm/config.h"
#include "llm/folder_reader.h"

namespace anyweights::llm {

/// Adds the tokens, special tokens and chat templates to `model`, whose embedding has `size` rows.
/// `pre_tokenizer` may be empty. This may change `general.name`, since llama.cpp tokenizes
/// differently if that names Phi-3.
void write_tokenizer(const FolderReader& folder, const Config& config, std::uint64_t size,
                     const std::string& pre_tokenizer, Checkpoint& model);

/// Puts tokenizer.json and its companions into `folder`, from the metadata of a GGUF. If that
/// cannot be done, a note says why.
void restore_tokenizer(const Metadata& metadata, ModelFolder& folder, Notes& notes);

}  // namespace anyweights::llm
