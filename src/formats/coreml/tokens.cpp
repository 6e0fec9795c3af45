#include "formats/coreml/tokens.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights::coreml {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kWordEnds = " \t\r\n()[]{}<>,;=\"";

std::size_t token_size(std::string_view rest) {
  if (rest.starts_with("->")) return 2;
  if (!rest.starts_with('"')) return std::max<std::size_t>(rest.find_first_of(kWordEnds), 1);
  std::size_t end = 1;
  while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
  return end + 1;
}

}  // namespace

Tokens::Tokens(std::string file, std::string text)
    : file_(std::move(file)), text_(std::move(text)), next_(std::string_view(text_).substr(0, 0)) {
  advance();
}

void Tokens::advance() {
  std::string_view rest(next_.data() + next_.size(), text_.data() + text_.size());
  rest.remove_prefix(std::min(rest.find_first_not_of(kSpaces), rest.size()));
  next_ = rest.substr(0, token_size(rest));
}

std::string_view Tokens::take() {
  const std::string_view token = next_;
  if (token.empty()) throw cut_short(file_, "its program stops in the middle");
  advance();
  return token;
}

bool Tokens::take_if(std::string_view token) {
  if (next_ != token) return false;
  advance();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (next_ != token && !next_.empty()) throw unexpected(quote(token));
  take();
}

std::string Tokens::take_string() {
  if (!next_.starts_with('"') && !next_.empty()) throw unexpected("a string");
  const std::string_view token = take();
  std::string text;
  for (std::size_t at = 1; at + 1 < token.size(); ++at)
    text += token[token[at] == '\\' ? ++at : at];
  return text;
}

void Tokens::skip_to_close(std::string_view open, std::string_view close) {
  for (std::size_t depth = 1; depth > 0;) {
    const std::string_view token = take();
    if (token == open) ++depth;
    if (token == close) --depth;
  }
}

Error Tokens::unexpected(std::string_view wanted) const {
  const auto line = std::count(text_.data(), next_.data(), '\n') + 1;
  return damaged(file_,
                 fmt::format("line {} has {} in the place of {}", line, quote(next_), wanted));
}

}  // namespace anyweights::coreml
