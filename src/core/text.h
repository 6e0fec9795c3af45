// UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "anyweights/text.h"

namespace anyweights {

/// One character of UTF-8. `length` is 0 if the text does not start with a valid one.
struct CodePoint {
  char32_t value = 0;
  std::size_t length = 0;
};

CodePoint decode_utf8(std::string_view text);
void append_utf8(std::string& out, char32_t code_point);
bool is_utf8(std::string_view text);

/// Whether a terminal might act on the character, or reorder the line around it.
bool is_control(char32_t code_point);

}  // namespace anyweights
