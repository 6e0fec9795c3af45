#pragma once

#include <cstdint>
#include <string>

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

}  // namespace anyweights
