// Text for people, as the library's own messages have it: escaping, sizes, counts and lists.
// anyweights.h does not include this.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "anyweights/dtype.h"

namespace anyweights {

/// `text` with each byte that is not UTF-8 escaped as \xNN.
std::string as_utf8(std::string_view text);

/// The same with control characters escaped too, so that it is safe on a terminal.
std::string printable(std::string_view text);

/// Printable, in quotes, and shortened if it is very long: the way a message shows a name.
std::string quote(std::string_view text);

/// "'a', 'b', 'c' and 5 more"
std::string quote_some(std::span<const std::string> names, std::size_t most = 3);

/// One shell word that stands for `text`, for the commands that hints suggest.
std::string shell_word(std::string_view text);

std::string lowercase(std::string_view text);

std::string human_bytes(std::uint64_t bytes);                     ///< "4.21 GB"
std::string human_count(std::uint64_t count);                     ///< "70.6B"
std::string grouped(std::uint64_t number);                        ///< "1,234,567"
std::string counted(std::uint64_t count, std::string_view noun);  ///< "1 tensor", "2 tensors"
std::string shape_text(const Shape& shape);                       ///< "[2, 3]"

/// The first `bytes` of UTF-8 `text`, and the rest of a character that they would cut.
constexpr std::string_view beginning_of(std::string_view text, std::size_t bytes) {
  while (bytes < text.size() && (text[bytes] & 0xC0) == 0x80) ++bytes;
  return text.substr(0, bytes);
}

}  // namespace anyweights
