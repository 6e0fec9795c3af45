#pragma once

#include <string_view>

namespace anyweights {

/// Whether `word` is in a list of words that spaces or newlines separate.
constexpr bool has_word(std::string_view list, std::string_view word) {
  constexpr std::string_view kGaps = " \n";
  if (word.empty() || word.find_first_of(kGaps) != std::string_view::npos) return false;
  const auto is_gap = [&](std::size_t at) {
    return at >= list.size() || kGaps.find(list[at]) != std::string_view::npos;
  };
  for (std::size_t at = list.find(word); at != std::string_view::npos;
       at = list.find(word, at + 1)) {
    if ((at == 0 || is_gap(at - 1)) && is_gap(at + word.size())) return true;
  }
  return false;
}

}  // namespace anyweights
