#include "codecs/protobuf_editing.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "codecs/packing.h"
#include "io/pump.h"
#include "views/joined.h"

namespace anyweights::protobuf {
namespace {

std::string tag_of(std::uint32_t number, Wire wire) {
  std::string tag;
  append_varint(tag, (std::uint64_t{number} << 3) | static_cast<std::uint8_t>(wire));
  return tag;
}

std::string header_of(std::uint32_t number, std::uint64_t length) {
  std::string header = tag_of(number, Wire::delimited);
  append_varint(header, length);
  return header;
}

std::uint64_t widened(const char* bytes, const NumberStyle& style) {
  std::uint64_t value = 0;
  std::memcpy(&value, bytes, style.width);
  const std::uint64_t sign = style.is_signed ? std::uint64_t{1} << ((8 * style.width) - 1) : 0;
  return (value ^ sign) - sign;
}

}  // namespace

BytesPtr bytes_field(std::uint32_t number, const BytesPtr& payload) {
  return joined({own_bytes(header_of(number, payload->size())), payload});
}

BytesPtr numbers_field(const NumberStyle& style, const BytesPtr& values) {
  if (style.packed && style.element != Wire::varint) return bytes_field(style.number, values);
  const std::string tag = style.packed ? "" : tag_of(style.number, style.element);
  std::string out;
  for_each_piece(*values, [&](std::uint64_t, std::span<const std::byte> bytes) {
    const std::string_view piece(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    for (std::size_t at = 0; at < piece.size(); at += style.width) {
      out += tag;
      if (style.element == Wire::varint) {
        append_varint(out, widened(&piece[at], style));
      } else {
        out.append(piece, at, style.width);
      }
    }
  });
  values->verify();
  const BytesPtr encoded = own_bytes(std::move(out));
  return style.packed ? bytes_field(style.number, encoded) : encoded;
}

BytesPtr with_fields(const Message& message, std::span<const std::uint32_t> dropped,
                     std::uint32_t number, const BytesPtr& added) {
  const BytesPtr all = message.bytes();
  std::vector<BytesPtr> parts;
  bool is_added = false;
  for (const Field& field : message) {
    if (field.number > number && !std::exchange(is_added, true)) parts.push_back(added);
    if (std::ranges::count(dropped, field.number) > 0) continue;
    parts.push_back(subrange(all, field.offset - message.offset(), field.end() - field.offset));
  }
  if (!is_added) parts.push_back(added);
  return joined(std::move(parts));
}

void fit_lengths(Splices& splices, const Message& message) {
  if (!splices.resizes({message.offset(), message.size()})) return;
  for (const Field& field : message) {
    if (field.wire != Wire::delimited) continue;
    const Message payload = field.message();
    const Splices::Range range{payload.offset(), payload.size()};
    if (!splices.resizes(range)) continue;
    fit_lengths(splices, payload);
    splices.replace({field.offset, range.offset - field.offset},
                    own_bytes(header_of(field.number, splices.bytes(range)->size())));
  }
}

}  // namespace anyweights::protobuf
