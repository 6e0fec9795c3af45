#include "formats/numpy/header.h"

#include <fmt/format.h>

#include <charconv>

#include "codecs/pickle/builtins.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights::numpy {
namespace {

constexpr int kNewestVersion = 3;
constexpr int kFirstUtf8Version = 3;
constexpr int kDeepestLiteral = 64;

// The Python literals that a header is made of: dicts, lists, tuples, strings, integers, booleans.
class LiteralParser {
 public:
  LiteralParser(std::string_view text, bool utf8, Arena& arena)
      : rest_(text), utf8_(utf8), arena_(arena) {}

  Value* parse() {
    Value* root = value(0);
    skip_space();
    if (!rest_.empty()) throw invalid();
    return root;
  }

 private:
  Error invalid() const {
    constexpr std::size_t kShown = 24;
    return damaged(arena_.file(),
                   "its NumPy header makes no sense at " + quote(rest_.substr(0, kShown)));
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  template <class Read>
  void each_until(std::string_view close, const Read& read) {
    while (!take(close)) {
      read();
      if (take(close)) return;
      if (!take(",")) throw invalid();
    }
  }

  Value* value(int depth) {
    if (depth > kDeepestLiteral) throw invalid();
    if (take("{")) return dict(depth);
    if (take("[")) return list("]", depth);
    if (take("(")) return list(")", depth);
    if (take("True")) return arena_.make(true);
    if (take("False")) return arena_.make(false);
    if (take("'") || take("u'")) return string('\'');
    if (take("\"")) return string('"');
    const auto number = digits<std::int64_t>(rest_.size(), 10);
    take("L");  // As Python 2 wrote them on Windows.
    return arena_.make(number);
  }

  Value* dict(int depth) {
    Value::Map map;
    each_until("}", [&] {
      Value* key = value(depth + 1);
      if (!take(":")) throw invalid();
      map.entries.emplace_back(key, value(depth + 1));
    });
    pickle::drop_overwritten(map, arena_);
    return arena_.make(std::move(map));
  }

  Value* list(std::string_view close, int depth) {
    std::vector<Value*> items;
    each_until(close, [&] { items.push_back(value(depth + 1)); });
    return arena_.tuple(std::move(items));
  }

  template <class Number>
  Number digits(std::size_t most, int base) {
    Number number = 0;
    const char* end = rest_.data() + std::min(most, rest_.size());
    const auto [stop, failure] = std::from_chars(rest_.data(), end, number, base);
    if (failure != std::errc{}) throw invalid();
    rest_.remove_prefix(static_cast<std::size_t>(stop - rest_.data()));
    return number;
  }

  char character() {
    if (rest_.empty()) throw invalid();
    const char next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  char32_t escape() {
    switch (const char letter = character()) {
      case 'n': return '\n';
      case 'r': return '\r';
      case 't': return '\t';
      case 'x': return digits<std::uint8_t>(2, 16);
      case 'u': return digits<std::uint16_t>(4, 16);
      case '\\':
      case '\'':
      case '"': return static_cast<char32_t>(letter);
      default: throw invalid();
    }
  }

  Value* string(char close) {
    std::string text;
    for (char next = character(); next != close; next = character()) {
      if (next == '\\') {
        append_utf8(text, escape());
      } else if (utf8_) {
        text += next;
      } else {
        append_utf8(text, static_cast<unsigned char>(next));
      }
    }
    return arena_.make(std::move(text));
  }

  std::string_view rest_;
  bool utf8_;
  Arena& arena_;
};

}  // namespace

Header read_header(Cursor& cursor, const Limits& limits) {
  if (cursor.view(kMagic.size()) != kMagic) {
    throw damaged(cursor.file(), "it does not start as a NumPy array does");
  }
  const int version = cursor.number<std::uint8_t>();
  cursor.skip(1);
  if (version == 0 || version > kNewestVersion) {
    throw unsupported(cursor.file(), fmt::format("has version {} of NumPy's format", version),
                      "a newer version of anyweights may know it.");
  }
  const std::uint32_t size =
      version == 1 ? cursor.number<std::uint16_t>() : cursor.number<std::uint32_t>();
  if (size > limits.header_bytes) {
    throw over_limit(cursor.file(), "its header takes " + human_bytes(size), limits,
                     &Limits::header_bytes);
  }
  Arena arena(cursor.file(), limits);
  const Value* header =
      LiteralParser(cursor.view(size), version >= kFirstUtf8Version, arena).parse();
  const Value* description = member(header, "descr");
  const auto* fortran = as<bool>(member(header, "fortran_order"));
  auto shape = counts_of(member(header, "shape"));
  if (description == nullptr || fortran == nullptr || !shape) {
    throw damaged(cursor.file(), "its NumPy header lacks a valid dtype, order or shape");
  }
  auto type = python::described_type(description);
  if (!type) {
    const std::string_view code = text_of(description);
    throw unsupported(cursor.file(), code.empty() ? "has a structure of unknown dtypes"
                                                  : "has the unknown dtype " + quote(code));
  }
  return {std::move(*type), std::move(*shape), *fortran};
}

}  // namespace anyweights::numpy
