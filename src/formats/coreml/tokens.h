#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "anyweights/error.h"

namespace anyweights::coreml {

/// The text of a compiled ML Program, as words, quoted strings and marks. Whatever takes a token
/// throws at the end of the text.
class Tokens {
 public:
  Tokens(std::string file, std::string text);
  Tokens(const Tokens&) = delete;
  Tokens& operator=(const Tokens&) = delete;

  std::string_view peek() const { return next_; }
  std::string_view take();
  bool take_if(std::string_view token);
  void expect(std::string_view token);

  /// Takes a quoted string, and returns what it stands for.
  std::string take_string();

  /// Takes all up to the mark that closes `open`, which has been taken, and that mark too.
  void skip_to_close(std::string_view open, std::string_view close);

  /// "FILE is damaged: line N has TOKEN in the place of WANTED."
  Error unexpected(std::string_view wanted) const;

 private:
  void advance();

  std::string file_;
  std::string text_;
  std::string_view next_;
};

}  // namespace anyweights::coreml
