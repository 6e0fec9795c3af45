#include "codecs/members.h"

#include <fmt/format.h>

#include <optional>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/cursor.h"

namespace anyweights {
namespace {

constexpr int kDeepest = 128;

// The size of the value after a marker, if all such values have one size.
std::optional<std::uint64_t> fixed_size(char marker) {
  constexpr std::string_view kMarkers = "ZNTFiUCIldLD";
  constexpr std::string_view kSizes = "000011124488";
  const std::size_t at = kMarkers.find(marker);
  if (at == std::string_view::npos) return std::nullopt;
  return kSizes[at] - '0';
}

class UbjsonWalker {
 public:
  explicit UbjsonWalker(const Source& source) : source_(source), cursor_(source, "its UBJSON") {}

  BytesPtr find(std::string_view key) {
    if (next() != '{') throw invalid();
    for (char marker = next(); marker != '}'; marker = next()) {
      const std::uint64_t size = length(marker);
      const bool wanted = read_string(*cursor_.lazy(size), 0, key.size() + 1) == key;
      const std::uint64_t start = cursor_.position();
      skip(next(), 0);
      if (wanted) return subrange(source_.bytes, start, cursor_.position() - start);
    }
    return nullptr;
  }

 private:
  char next() { return cursor_.number<char>(); }

  Error invalid() const {
    return damaged(source_.name, fmt::format("the UBJSON in it is invalid at byte {}",
                                             grouped(cursor_.position())));
  }

  // A big-endian integer. One that is negative comes out too large for the file.
  std::uint64_t length(char marker) {
    const auto size = fixed_size(marker);
    if (!size || std::string_view("iUIlL").find(marker) == std::string_view::npos) throw invalid();
    std::uint64_t number = 0;
    for (const char byte : cursor_.view(*size)) {
      number = number << 8 | static_cast<unsigned char>(byte);
    }
    return number;
  }

  void skip(char marker, int depth) {
    if (const auto size = fixed_size(marker)) {
      cursor_.skip(*size);
    } else if (marker == 'S' || marker == 'H') {
      cursor_.skip(length(next()));
    } else if ((marker == '[' || marker == '{') && depth < kDeepest) {
      skip_container(marker == '{', depth + 1);
    } else {
      throw invalid();
    }
  }

  // It may state one type for all of its values, and their count in the place of an end marker.
  void skip_container(bool keyed, int depth) {
    char marker = next();
    std::optional<char> type;
    if (marker == '$') {
      type = next();
      marker = next();
    }
    if (marker != '#') {
      if (type) throw invalid();
      for (; marker != (keyed ? '}' : ']'); marker = next()) {
        if (keyed) cursor_.skip(length(marker));
        skip(keyed ? next() : marker, depth);
      }
      return;
    }
    const std::uint64_t count = length(next());
    if (const auto size = type && !keyed ? fixed_size(*type) : std::nullopt) {
      const Checked total = checked_multiply(count, size);
      if (!total) throw invalid();
      cursor_.skip(*total);
      return;
    }
    for (std::uint64_t i = 0; i < count; ++i) {
      if (keyed) cursor_.skip(length(next()));
      skip(type ? *type : next(), depth);
    }
  }

  const Source& source_;
  Cursor cursor_;
};

// Consumes the rest of a JSON string, and returns at most `most` bytes of it, escapes and all.
std::string rest_of_string(Cursor& cursor, std::size_t most) {
  std::string text;
  for (char next = cursor.number<char>(); next != '"'; next = cursor.number<char>()) {
    if (text.size() < most) text += next;
    if (next == '\\') cursor.skip(1);
  }
  return text;
}

}  // namespace

BytesPtr ubjson_member(const Source& source, std::string_view key) {
  return UbjsonWalker(source).find(key);
}

BytesPtr json_member(const Source& source, std::string_view key) {
  Cursor cursor(source, "its JSON");
  std::int64_t depth = 0;
  std::uint64_t start = 0;
  bool wanted = false;
  do {
    const char next = cursor.number<char>();
    if (next == '"') {
      const std::string text = rest_of_string(cursor, key.size() + 1);
      if (depth == 1) wanted = text == key;
    } else if (next == '{' || next == '[') {
      if (++depth == 2) start = cursor.position() - 1;
    } else if ((next == '}' || next == ']') && --depth == 1 && wanted) {
      return subrange(source.bytes, start, cursor.position() - start);
    }
  } while (depth > 0);
  return nullptr;
}

}  // namespace anyweights
