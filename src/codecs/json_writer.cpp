#include "anyweights/json_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "anyweights/checkpoint.h"
#include "core/text.h"

namespace anyweights {

void JsonWriter::new_line() {
  out_ += '\n';
  out_.append(2 * depth_, ' ');
}

void JsonWriter::separate(bool on_new_line) {
  if (!after_key_ && depth_ > 0) {
    if (!first_) out_ += ',';
    if (style_ == Style::readable && on_new_line) {
      new_line();
      spans_lines_ = true;
    } else if (style_ == Style::readable && !first_) {
      out_ += ' ';
    }
  }
  first_ = after_key_ = false;
}

JsonWriter& JsonWriter::open(char bracket) {
  separate(true);
  out_ += bracket;
  ++depth_;
  first_ = true;
  spans_lines_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  --depth_;
  if (spans_lines_) new_line();
  out_ += bracket;
  first_ = false;
  spans_lines_ = style_ == Style::readable;
  return *this;
}

JsonWriter& JsonWriter::plain(std::string_view literal) {
  separate(false);
  out_ += literal;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  separate(true);
  append_string(name);
  out_ += style_ == Style::readable ? ": " : ":";
  after_key_ = true;
  return *this;
}

JsonWriter& JsonWriter::text(std::string_view value) {
  separate(true);
  append_string(value);
  return *this;
}

JsonWriter& JsonWriter::integer(std::uint64_t value) { return plain(std::to_string(value)); }

JsonWriter& JsonWriter::real(double value) {
  return std::isfinite(value) ? plain(fmt::format("{}", value)) : null();
}

JsonWriter& JsonWriter::integers(const std::vector<std::uint64_t>& values) {
  begin_array();
  for (const std::uint64_t value : values) integer(value);
  return end_array();
}

JsonWriter& JsonWriter::texts(const std::vector<std::string>& values) {
  begin_array();
  for (const std::string& value : values) text(value);
  return end_array();
}

JsonWriter& JsonWriter::typed(const TypedValue& value) {
  const auto write = [&]<class T>(const T& item) {
    if constexpr (std::is_same_v<T, TypedValue>) {
      typed(item);
    } else if constexpr (std::is_same_v<T, std::string>) {
      text(item);
    } else if constexpr (std::is_same_v<T, double>) {
      const bool single = value.dtype == DType::F32 && std::isfinite(item);
      single ? plain(fmt::format("{}", static_cast<float>(item))) : real(item);
    } else {
      value.dtype == DType::BOOL ? boolean(item != 0) : plain(std::to_string(item));
    }
  };
  if (value.is_list) begin_array();
  std::visit([&](const auto& items) { std::ranges::for_each(items, write); }, value.items);
  return value.is_list ? end_array() : *this;
}

void JsonWriter::append_string(std::string_view value) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  out_ += '"';
  while (!value.empty()) {
    const CodePoint next = decode_utf8(value);
    if (next.length == 0) {
      out_ += '\\' + as_utf8(value.substr(0, 1));
    } else if (const std::size_t special = kSpecial.find(value[0]); special != kSpecial.npos) {
      out_ += {'\\', kLetters[special]};
    } else if (next.value < 0x20 || (style_ == Style::readable && is_control(next.value))) {
      out_ += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(next.value));
    } else {
      out_ += value.substr(0, next.length);
    }
    value.remove_prefix(std::max<std::size_t>(next.length, 1));
  }
  out_ += '"';
}

}  // namespace anyweights
