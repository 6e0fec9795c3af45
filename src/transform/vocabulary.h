// The two tensors that have a row for each token, and are often one.
#pragma once

#include <string_view>

#include "core/names.h"

namespace anyweights {

/// "embed_tokens", of "model.embed_tokens.weight". Empty if it is no weight.
inline std::string_view module_of_weight(std::string_view name) {
  constexpr std::string_view kEnding = ".weight";
  if (!name.ends_with(kEnding)) return {};
  name.remove_suffix(kEnding.size());
  return name.substr(name.rfind('.') + 1);
}

inline bool is_token_embedding(std::string_view name) {
  return has_word("embed_tokens wte word_embeddings embed_in token_embd", module_of_weight(name));
}

inline bool is_language_head(std::string_view name) {
  return has_word("lm_head embed_out", module_of_weight(name));
}

}  // namespace anyweights
