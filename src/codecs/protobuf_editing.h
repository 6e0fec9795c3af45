// Changing some fields of a protobuf message, and keeping every other byte of it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "codecs/protobuf.h"
#include "views/splices.h"

namespace anyweights::protobuf {

/// The libraries refuse a larger message.
constexpr std::uint64_t kLargestMessage = (std::uint64_t{1} << 31) - 1;

BytesPtr bytes_field(std::uint32_t number, const BytesPtr& payload);

/// How a repeated numeric field is written.
struct NumberStyle {
  std::uint32_t number = 0;
  Wire element = Wire::varint;
  std::size_t width = 0;  ///< The bytes of each value before it is encoded.
  bool is_signed = false;
  bool packed = true;
};

/// The reverse of `Message::numbers`. Anything but packed, fixed values is encoded in memory.
BytesPtr numbers_field(const NumberStyle& style, const BytesPtr& values);

/// The fields of `message` but for those `dropped`, with `added` where a field `number` belongs.
BytesPtr with_fields(const Message& message, std::span<const std::uint32_t> dropped,
                     std::uint32_t number, const BytesPtr& added);

/// `splices` replace whole fields at any depth of `message`, whose source is theirs, or else keep
/// their size. This adds those that make the length of every enclosing message right.
void fit_lengths(Splices& splices, const Message& message);

}  // namespace anyweights::protobuf
