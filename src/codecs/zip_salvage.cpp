// A zip archive with no directory, read from the front by the headers of its members.

#include <algorithm>
#include <array>
#include <cstring>

#include "codecs/zip.h"
#include "codecs/zip_format.h"
#include "core/checked.h"
#include "io/checksum.h"
#include "io/cursor.h"

namespace anyweights {
namespace {

using namespace zip;

struct Extent {
  std::uint32_t crc = 0;
  std::uint64_t size = 0;
  std::uint64_t trailer = 0;  // The bytes between the data and the next header.
};

template <class T>
bool holds_twice(std::string_view text, std::uint64_t number) {
  std::array<T, 2> found{};
  if (text.size() < sizeof found) return false;
  std::memcpy(found.data(), text.data(), sizeof found);
  return found[0] == number && found[1] == number;
}

// Data may hold the signature by chance, but hardly with its own distance from `start` after it.
std::optional<Extent> find_descriptor(const Bytes& file, std::uint64_t start) {
  constexpr std::uint64_t kSizesOffset = 8;
  constexpr std::uint64_t kNarrow = 16;
  constexpr std::uint64_t kWide = 24;
  constexpr std::uint64_t kStep = 64 << 10;
  for (std::uint64_t from = start; from < file.size(); from += kStep) {
    const std::string window = read_string(file, from, kStep + kWide);
    for (std::size_t at = window.find(signature::kDescriptor);
         at < kStep && at + kNarrow <= window.size();
         at = window.find(signature::kDescriptor, at + 1)) {
      const std::string_view sizes = std::string_view(window).substr(at + kSizesOffset);
      Extent extent{0, from + at - start, kWide};
      if (!holds_twice<std::uint64_t>(sizes, extent.size)) extent.trailer = kNarrow;
      if (extent.trailer == kNarrow && !holds_twice<std::uint32_t>(sizes, extent.size)) continue;
      std::memcpy(&extent.crc, &window[at + signature::kDescriptor.size()], sizeof extent.crc);
      return extent;
    }
  }
  return std::nullopt;
}

std::uint64_t wide_size(Cursor& cursor, std::uint64_t extra_end) {
  while (cursor.position() + 12 <= extra_end) {
    const auto field = cursor.number<std::uint16_t>();
    const auto size = cursor.number<std::uint16_t>();
    if (field == kZip64Field) return cursor.number<std::uint64_t>();
    cursor.seek(std::min(extra_end, cursor.position() + size));
  }
  return kSeeZip64;
}

}  // namespace

Archive::Members salvage_zip(const Source& source, const Limits& limits) {
  Archive::Members members;
  Cursor cursor(source, "a zip member's header");
  std::uint64_t header_bytes = 0;
  while (header_bytes <= limits.header_bytes && cursor.remaining() >= kLocalHeaderBytes &&
         cursor.view(4) == signature::kLocalHeader) {
    cursor.skip(2);
    const auto flags = cursor.number<std::uint16_t>();
    const auto method = cursor.number<std::uint16_t>();
    cursor.skip(4);
    std::optional<Extent> extent =
        Extent{cursor.number<std::uint32_t>(), cursor.number<std::uint32_t>()};
    cursor.skip(4);
    const auto name_size = cursor.number<std::uint16_t>();
    const auto extra_size = cursor.number<std::uint16_t>();
    const std::uint64_t start = cursor.position() + name_size + extra_size;
    if (method != kStored || (flags & kEncryptedFlag) != 0 || start > source.bytes->size()) break;
    const std::string name(cursor.view(name_size));
    if (extent->size == kSeeZip64) extent->size = wide_size(cursor, start);
    if ((flags & kDescriptorFlag) != 0) extent = find_descriptor(*source.bytes, start);
    if (!extent || !fits(start, extent->size, source.bytes->size())) break;

    BytesPtr data = subrange(source.bytes, start, extent->size);
    if (extent->crc != 0) data = with_crc32({join_path(source.name, name), data}, extent->crc);
    members.emplace(name, std::move(data));
    header_bytes += kLocalHeaderBytes + name_size;
    cursor.seek(start + extent->size + extent->trailer);
  }
  return members;
}

}  // namespace anyweights
