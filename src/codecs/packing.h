#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace anyweights {

/// Appends `value` as a little-endian `T`, which it must fit.
template <class T>
void append_number(std::string& out, std::uint64_t value) {
  const auto number = static_cast<T>(value);
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

inline void append_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

/// One field of a protobuf message.
inline std::string varint_field(std::uint32_t number, std::uint64_t value) {
  std::string field;
  append_varint(field, std::uint64_t{number} << 3);
  append_varint(field, value);
  return field;
}

inline std::string bytes_field(std::uint32_t number, std::string_view bytes) {
  constexpr unsigned kDelimited = 2;
  std::string field;
  append_varint(field, (std::uint64_t{number} << 3) | kDelimited);
  append_varint(field, bytes.size());
  return field.append(bytes);
}

}  // namespace anyweights
