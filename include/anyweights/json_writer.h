// JSON for other programs. anyweights.h does not include this.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace anyweights {

struct TypedValue;

/// Builds JSON text, which is valid whatever bytes and numbers it is given.
class JsonWriter {
 public:
  enum class Style : std::uint8_t {
    compact,   ///< No spaces, and only the escapes that JSON requires.
    readable,  ///< Indented, except for lists of plain values, and safe to show on a terminal.
  };

  explicit JsonWriter(Style style) : style_(style) {}

  JsonWriter& begin_object() { return open('{'); }
  JsonWriter& end_object() { return close('}'); }
  JsonWriter& begin_array() { return open('['); }
  JsonWriter& end_array() { return close(']'); }

  JsonWriter& key(std::string_view name);

  /// A byte that is not UTF-8 is written as the four characters \xNN.
  JsonWriter& text(std::string_view value);
  JsonWriter& integer(std::uint64_t value);
  /// NaN and the infinities are written as null.
  JsonWriter& real(double value);
  JsonWriter& boolean(bool value) { return plain(value ? "true" : "false"); }
  JsonWriter& null() { return plain("null"); }

  JsonWriter& integers(const std::vector<std::uint64_t>& values);
  JsonWriter& texts(const std::vector<std::string>& values);

  JsonWriter& typed(const TypedValue& value);
  /// `literal` is JSON already.
  JsonWriter& plain(std::string_view literal);

  std::string take() { return std::move(out_); }

 private:
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);
  void separate(bool on_new_line);
  void new_line();
  void append_string(std::string_view value);

  Style style_;
  std::string out_;
  std::size_t depth_ = 0;
  bool first_ = true;
  bool after_key_ = false;
  bool spans_lines_ = false;
};

}  // namespace anyweights
