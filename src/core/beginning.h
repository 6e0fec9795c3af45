#pragma once

#include <cstddef>
#include <string_view>

namespace anyweights {

/// The first `bytes` of UTF-8 `text`, and the rest of a character that they would cut.
constexpr std::string_view beginning_of(std::string_view text, std::size_t bytes) {
  while (bytes < text.size() && (text[bytes] & 0xC0) == 0x80) ++bytes;
  return text.substr(0, bytes);
}

}  // namespace anyweights
