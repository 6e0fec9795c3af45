#include "codecs/pickle/literals.h"

#include <fmt/format.h>

#include <bit>
#include <charconv>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights::pickle {
namespace {

using Content = Value::Content;
using BlobKind = Value::Blob::Kind;

constexpr std::uint64_t kLongestResident = 64 << 10;
constexpr std::size_t kLongestNumber = 4400;  // Python itself stops at 4,300 digits.
constexpr std::size_t kLongestLine = std::size_t{1} << 30;

Content integer_from_bytes(std::string bytes) {
  const char extension = !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xFF' : '\0';
  while (bytes.size() > 8 && bytes.back() == extension &&
         ((bytes[bytes.size() - 2] ^ extension) & 0x80) == 0) {
    bytes.pop_back();
  }
  if (bytes.size() > 8) return Value::BigInteger{std::move(bytes)};
  bytes.resize(8, extension);
  std::int64_t number = 0;
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

Content read_float(Cursor& cursor) {
  const std::string line = cursor.line(kLongestNumber);
  double number = 0;
  const auto parsed = std::from_chars(line.data(), line.data() + line.size(), number);
  if (parsed.ec != std::errc{}) throw malformed(cursor, "has a bad number " + quote(line));
  return number;
}

// Whatever can be had again cheaply stays in the file, so that many small arrays fill no memory.
Content read_blob(Cursor& cursor, std::uint64_t size, BlobKind kind) {
  constexpr std::uint64_t kShort = 512;
  if (size > kShort) {
    BytesPtr data = cursor.lazy(size);
    if (size > kLongestResident || data->location()) return Value::Blob{kind, std::move(data)};
    cursor.seek(cursor.position() - size);
  }
  return Value::Blob{kind, own_bytes(std::string(cursor.view(size)))};
}

Content read_text(Cursor& cursor, std::uint64_t size) {
  if (size > kLongestResident) return read_blob(cursor, size, BlobKind::text);
  return std::string(cursor.view(size));
}

// Python 2 has one type for names and for raw data. Either way, the bytes are kept as they are.
Content old_string(std::string bytes) {
  if (is_utf8(bytes)) return bytes;
  return Value::Blob{BlobKind::bytes, own_bytes(std::move(bytes))};
}

Content read_old_string(Cursor& cursor, std::uint64_t size) {
  if (size > kLongestResident) return read_blob(cursor, size, BlobKind::bytes);
  return old_string(std::string(cursor.view(size)));
}

// Consumes at least `least` and at most `most` digits.
std::uint32_t take_digits(std::string_view& text, std::size_t least, std::size_t most, int base,
                          const Cursor& cursor) {
  std::uint32_t number = 0;
  const char* end = text.data() + std::min(most, text.size());
  const auto used =
      static_cast<std::size_t>(std::from_chars(text.data(), end, number, base).ptr - text.data());
  if (used < least || number > 0x10FFFF) throw malformed(cursor, "has a bad escape in a string");
  text.remove_prefix(used);
  return number;
}

// The `repr` of a Python 2 string.
Content read_quoted(Cursor& cursor) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const std::string line = cursor.line(kLongestLine);
  if (line.size() < 2 || line.front() != line.back() || (line[0] != '\'' && line[0] != '"')) {
    throw malformed(cursor, "has a string with no quotes");
  }
  std::string_view text = std::string_view(line).substr(1, line.size() - 2);
  std::string bytes;
  while (!text.empty()) {
    char next = text.front();
    text.remove_prefix(1);
    if (next == '\\' && !text.empty()) {
      if (const std::size_t letter = kLetters.find(text[0]); letter != std::string_view::npos) {
        next = kMeanings[letter];
        text.remove_prefix(1);
      } else if (text[0] == 'x') {
        text.remove_prefix(1);
        next = static_cast<char>(take_digits(text, 2, 2, 16, cursor));
      } else if (text[0] >= '0' && text[0] <= '7') {
        next = static_cast<char>(take_digits(text, 1, 3, 8, cursor));
      }
    }
    bytes += next;
  }
  return old_string(std::move(bytes));
}

// Python's "raw-unicode-escape": Latin-1, with \uXXXX and \UXXXXXXXX.
Content read_escaped_unicode(Cursor& cursor) {
  const std::string line = cursor.line(kLongestLine);
  std::string_view text = line;
  std::string utf8;
  while (!text.empty()) {
    if (text.starts_with("\\u") || text.starts_with("\\U")) {
      const std::size_t digits = text[1] == 'u' ? 4 : 8;
      text.remove_prefix(2);
      append_utf8(utf8, take_digits(text, digits, digits, 16, cursor));
    } else if (text.starts_with("\\\\")) {
      utf8 += text.substr(0, 2);
      text.remove_prefix(2);
    } else {
      append_utf8(utf8, static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return utf8;
}

}  // namespace

Error malformed(const Cursor& cursor, std::string_view predicate) {
  return damaged(cursor.file(),
                 fmt::format("its pickle {} at byte {}", predicate, grouped(cursor.position())));
}

Value::Symbol make_symbol(std::string_view module, std::string_view name) {
  if (module == "__builtin__") module = "builtins";
  if (module == "copy_reg") module = "copyreg";
  return {fmt::format("{}.{}", module, name)};
}

Content read_decimal(Cursor& cursor) {
  const std::string line = cursor.line(kLongestNumber);
  if (line == "00" || line == "01") return line == "01";
  std::string_view digits = line;
  const bool negative = digits.starts_with('-');
  digits.remove_prefix(negative ? 1 : 0);
  if (digits.ends_with('L')) digits.remove_suffix(1);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    throw malformed(cursor, "has a bad number " + quote(line));
  }
  std::string bytes((digits.size() / 2) + 2, '\0');
  for (const char digit : digits) {
    int carry = negative ? '0' - digit : digit - '0';
    for (char& byte : bytes) {
      carry += 10 * static_cast<unsigned char>(byte);
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return integer_from_bytes(std::move(bytes));
}

std::optional<Content> read_literal(Opcode opcode, Cursor& cursor) {
  const auto u8 = [&] { return cursor.number<std::uint8_t>(); };
  const auto u16 = [&] { return cursor.number<std::uint16_t>(); };
  const auto u32 = [&] { return cursor.number<std::uint32_t>(); };
  const auto u64 = [&] { return cursor.number<std::uint64_t>(); };
  switch (opcode) {
    using enum Opcode;
    case NONE: return Value::None{};
    case NEWTRUE: return true;
    case NEWFALSE: return false;

    case INT:
    case LONG: return read_decimal(cursor);
    case BININT1: return std::int64_t{u8()};
    case BININT2: return std::int64_t{u16()};
    case BININT: return std::int64_t{cursor.number<std::int32_t>()};
    case LONG1: return integer_from_bytes(std::string(cursor.view(u8())));
    case LONG4: return integer_from_bytes(std::string(cursor.view(u32())));
    case FLOAT: return read_float(cursor);
    case BINFLOAT: return std::bit_cast<double>(__builtin_bswap64(u64()));

    case STRING: return read_quoted(cursor);
    case SHORT_BINSTRING: return read_old_string(cursor, u8());
    case BINSTRING: return read_old_string(cursor, u32());
    case UNICODE: return read_escaped_unicode(cursor);
    case SHORT_BINUNICODE: return read_text(cursor, u8());
    case BINUNICODE: return read_text(cursor, u32());
    case BINUNICODE8: return read_text(cursor, u64());
    case SHORT_BINBYTES: return read_blob(cursor, u8(), BlobKind::bytes);
    case BINBYTES: return read_blob(cursor, u32(), BlobKind::bytes);
    case BINBYTES8: return read_blob(cursor, u64(), BlobKind::bytes);
    case BYTEARRAY8: return read_blob(cursor, u64(), BlobKind::bytearray);

    case EMPTY_LIST: return Value::List{};
    case EMPTY_TUPLE: return Value::List{Value::List::Kind::tuple};
    case EMPTY_SET: return Value::List{Value::List::Kind::set};
    case EMPTY_DICT: return Value::Map{};
    default: return std::nullopt;
  }
}

}  // namespace anyweights::pickle
