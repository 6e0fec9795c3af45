#include "anyweights/note.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights {
namespace {

// Text from a file has its control characters escaped, so it can hold no placeholder.
constexpr char kPlaceholderStart = '\x02';
constexpr char kPlaceholderEnd = '\x03';

std::string as_flag(std::string_view name, std::string_view value) {
  if (value.empty()) return fmt::format("--{}", name);
  const bool needs_quotes = value.find_first_of("^*\\ ") != std::string_view::npos;
  return fmt::format("--{} {}", name, needs_quotes ? shell_word(value) : std::string(value));
}

std::string fill_placeholders(std::string_view text, const OptionNamer& namer) {
  std::string filled;
  while (true) {
    const std::size_t start = text.find(kPlaceholderStart);
    const std::size_t end = text.find(kPlaceholderEnd, start);
    if (end == std::string_view::npos) return filled.append(text);
    const std::string_view inside = text.substr(start + 1, end - start - 1);
    const std::string_view name = inside.substr(0, inside.find(' '));
    filled.append(text.substr(0, start));
    filled.append(namer(name, inside.substr(std::min(name.size() + 1, inside.size()))));
    text.remove_prefix(end + 1);
  }
}

}  // namespace

std::string option(std::string_view name, std::string_view value) {
  return fmt::format("{}{} {}{}", kPlaceholderStart, name, value, kPlaceholderEnd);
}

Note::Note(std::string code, std::string text, bool is_loss)
    : std::string(std::move(text)), code_(std::move(code)), is_loss_(is_loss) {
  if (find(kPlaceholderStart) == npos) return;
  with_placeholders_ = *this;
  assign(fill_placeholders(with_placeholders_, as_flag));
}

std::string Note::text(const OptionNamer& namer) const {
  // It may have been changed as a string since.
  if (fill_placeholders(with_placeholders_, as_flag) != *this) return *this;
  return fill_placeholders(with_placeholders_, namer);
}

void Notes::add(Note note) {
  push_back(note);
  by_text_.insert_or_assign(back(), std::move(note));
}

void Notes::append(const Notes& others) {
  for (Note& note : others.all()) add(std::move(note));
}

bool Notes::drop(std::string_view code) {
  return 0 < std::erase_if(*this, [&](const std::string& text) {
           const auto found = by_text_.find(text);
           return found != by_text_.end() && found->second.code() == code;
         });
}

std::vector<Note> Notes::all() const {
  std::vector<Note> notes;
  notes.reserve(size());
  for (const std::string& text : *this) {
    const auto found = by_text_.find(text);
    notes.push_back(found != by_text_.end() ? found->second : Note(text));
  }
  return notes;
}

}  // namespace anyweights
