// The tokens that begin, end, pad and mask a text.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "anyweights/checkpoint.h"
#include "llm/config.h"
#include "llm/tokenizers/vocabulary.h"

namespace anyweights::llm {

struct Role {
  std::string_view hub;
  std::string_view gguf;
  /// The default tokens of BERT and RoBERTa, whose files need not name them.
  std::string_view of_bert;
  std::string_view of_roberta;
};

constexpr auto kRoles = std::to_array<Role>({
    {"bos", "bos", "[CLS]", "<s>"},
    {"eos", "eos", "[SEP]", "</s>"},
    {"unk", "unknown", "[UNK]", "<unk>"},
    {"sep", "seperator", "[SEP]", "</s>"},  // As llama.cpp spells it.
    {"pad", "padding", "[PAD]", "<pad>"},
    {"cls", "cls", "[CLS]", "<s>"},
    {"mask", "mask", "[MASK]", "<mask>"},
});

inline std::string tokenizer_key(std::string_view name) {
  return "tokenizer.ggml." + std::string(name);
}

std::optional<std::uint64_t> id_of(const Vocabulary& vocabulary, std::string_view text);

/// Writes their ids, and whether each text gets a BOS and an EOS. Marks them as control tokens in
/// `vocabulary`, and adds notes there on what llama.cpp cannot do.
void write_special_tokens(const TokenizerFiles& files, const Config& config, Vocabulary& vocabulary,
                          Metadata& metadata);

}  // namespace anyweights::llm
