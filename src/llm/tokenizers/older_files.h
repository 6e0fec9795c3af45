// The files that tokenizers have in the place of tokenizer.json: SentencePiece's and tiktoken's.
#pragma once

#include <string>
#include <vector>

#include "llm/tokenizers/vocabulary.h"

namespace anyweights::llm {

/// The tokens of a SentencePiece model, which is a member of the folder.
std::vector<Token> pieces_of(const FolderReader& folder, const std::string& member);

/// Each fills in `vocabulary`, and returns whether the folder has such a file.
bool read_sentence_piece(const TokenizerFiles& files, Vocabulary& vocabulary);
bool read_tiktoken(const FolderReader& folder, Vocabulary& vocabulary);

/// Calls `take` with each way to cut `text` in two parts that are both `known`.
template <class Set, class Take>
void for_each_cut(std::string_view text, const Set& known, const Take& take) {
  constexpr std::size_t kLongestToken = 1024;  // The work grows with the square of the length.
  for (std::size_t at = 1; at < text.size() && text.size() <= kLongestToken; ++at) {
    if (known.contains(text.substr(0, at)) && known.contains(text.substr(at)))
      take(text.substr(0, at), text.substr(at));
  }
}

}  // namespace anyweights::llm
