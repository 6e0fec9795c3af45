// A tokenizer as the keys under `tokenizer.`.
#pragma once

#include <cstdint>
#include <string>

#include "anyweights/checkpoint.h"
#include "llm/config.h"
#include "llm/folder_reader.h"

namespace anyweights::llm {

/// Adds the tokens, special tokens and chat templates to `model`, whose embedding has `size` rows.
/// `pre_tokenizer` may be empty. This also names the model, since llama.cpp tokenizes by the name.
void write_tokenizer(const FolderReader& folder, const Config& config, std::uint64_t size,
                     const std::string& pre_tokenizer, Checkpoint& model);

}  // namespace anyweights::llm
