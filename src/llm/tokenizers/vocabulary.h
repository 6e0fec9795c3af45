// The tokens of a model, from whichever files its tokenizer has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/note.h"
#include "llm/folder_reader.h"

namespace anyweights::llm {

/// The same numbers in GGUF and in SentencePiece.
enum class TokenType : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

struct Token {
  std::string text{};  ///< Empty for an id that no token has.
  TokenType type = TokenType::unused;
  float score = -10000;
};

struct Vocabulary {
  enum class Kind : std::uint8_t { byte_pairs, sentence_piece, word_piece, unigram };

  Kind kind = Kind::byte_pairs;
  /// One for each row of the embedding, as the tokenizer's own files write it.
  std::vector<Token> tokens;
  std::vector<std::string> merges;
  bool adds_space_prefix = false;
  /// For Unigram: SentencePiece's table of replacements, and whether runs of spaces become one.
  std::string character_map;
  bool removes_extra_spaces = false;
  /// With no tokenizer.json: whether a text gets a token before it, and one after it.
  bool usually_begins = false;
  bool usually_ends = false;
  /// The added tokens that have `lstrip`, `rstrip` or `single_word` set.
  std::vector<std::string> flagged_tokens;
  /// Whether any added token has `rstrip` set.
  bool strips_after_tokens = false;
  Notes notes;

  /// Throws unless `id` is that of a row. `file` is for the message.
  void put(const std::string& file, std::optional<std::uint64_t> id, Token token);
};

struct TokenizerFiles {
  const FolderReader& folder;
  Json tokenizer = folder.json("tokenizer.json");
  Json config = folder.json("tokenizer_config.json");

  /// transformers builds some of a tokenizer from its class, whatever tokenizer.json says.
  bool is_of_class(std::string_view start) const {
    return config["tokenizer_class"].text().value_or("").starts_with(start);
  }
};

/// Throws if there is no tokenizer, if it is of another kind, or if it has more tokens than `size`.
/// SentencePiece gets scores, and `merges` too if it `keeps_merges` and has any.
Vocabulary read_vocabulary(const TokenizerFiles& files, std::uint64_t size, bool keeps_merges);

/// A normalizer, pre-tokenizer or post-processor of tokenizer.json, with sequences flattened.
std::vector<Json> steps_of(const Json& stage);

/// Null if no step is of that type.
Json find_step(const Json& stage, std::string_view type);

}  // namespace anyweights::llm
