// How text is split before it is looked up. A GGUF cannot describe that: `tokenizer.ggml.pre` only
// names one of the ways that llama.cpp has built in.
#pragma once

#include <string>

#include "llm/tokenizers/vocabulary.h"

namespace anyweights::llm {

/// The value of `tokenizer.ggml.pre` that matches the tokenizer's files. Throws if there is none.
std::string pre_tokenizer_of(const TokenizerFiles& files, Vocabulary& vocabulary);

}  // namespace anyweights::llm
