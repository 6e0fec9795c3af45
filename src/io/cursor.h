#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/bytes.h"

namespace anyweights {

/// The buffered, bounds-checked reader that all binary parsing goes through. Reading past the end
/// throws "FILE is cut short", before anything is allocated. Not thread-safe.
class Cursor {
 public:
  /// `subject` names what is being parsed, such as "its pickle".
  Cursor(Source source, std::string subject)
      : source_(std::move(source)), subject_(std::move(subject)) {}

  const std::string& file() const { return source_.name; }
  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return source_.bytes->size() - position_; }

  void seek(std::uint64_t position);
  void skip(std::uint64_t size);

  /// A little-endian number.
  template <class T>
  T number() {
    T value;
    std::memcpy(&value, view(sizeof value).data(), sizeof value);
    return value;
  }

  /// A number in LEB128: seven bits to a byte, the lowest first.
  std::uint64_t varint();

  /// Valid until the cursor is used again.
  std::string_view view(std::uint64_t size);

  /// Up to the next newline, which is consumed and not returned.
  std::string line(std::size_t longest);

  /// Passes over `size` bytes, and returns them unread.
  BytesPtr lazy(std::uint64_t size);

 private:
  void require(std::uint64_t size) const;

  Source source_;
  std::string subject_;
  std::uint64_t position_ = 0;
  std::uint64_t buffer_start_ = 0;
  std::string buffer_;
};

}  // namespace anyweights
