#include "io/cursor.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights {

void Cursor::require(std::uint64_t size) const {
  if (size > remaining()) {
    throw cut_short(file(),
                    fmt::format("{} needs {} at byte {}, but only {} remain", subject_,
                                counted(size, "byte"), grouped(position_), grouped(remaining())));
  }
}

void Cursor::seek(std::uint64_t position) {
  position_ = std::min(position_, position);
  skip(position - position_);
}

std::uint64_t Cursor::varint() {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = number<std::uint8_t>();
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  throw damaged(file(), subject_ + " has a number that does not end");
}

void Cursor::skip(std::uint64_t size) {
  require(size);
  position_ += size;
}

std::string_view Cursor::view(std::uint64_t size) {
  if (position_ < buffer_start_ || !fits(position_ - buffer_start_, size, buffer_.size())) {
    require(size);
    // Read ahead further while the parser goes straight on, and little after it has jumped.
    constexpr std::uint64_t kLeast = 1024;
    constexpr std::uint64_t kMost = 256 << 10;
    const bool straight = position_ - buffer_start_ <= buffer_.size();
    const std::uint64_t ahead =
        straight ? std::clamp<std::uint64_t>(4 * buffer_.size(), kLeast, kMost) : kLeast;
    // Keeping the unread tail means that a compressed source is never asked to go back.
    buffer_.erase(0, straight ? position_ - buffer_start_ : buffer_.size());
    buffer_start_ = position_;
    buffer_ += read_string(*source_.bytes, position_ + buffer_.size(),
                           std::max(size - buffer_.size(), ahead));
  }
  const std::string_view bytes(buffer_.data() + (position_ - buffer_start_), size);
  position_ += size;
  return bytes;
}

std::string Cursor::line(std::size_t longest) {
  std::string text;
  for (char next = number<char>(); next != '\n'; next = number<char>()) {
    if (text.size() == longest) {
      throw damaged(file(),
                    fmt::format("{} has a line of over {}", subject_, human_bytes(longest)));
    }
    text += next;
  }
  return text;
}

BytesPtr Cursor::lazy(std::uint64_t size) {
  skip(size);
  return subrange(source_.bytes, position_ - size, size);
}

}  // namespace anyweights
