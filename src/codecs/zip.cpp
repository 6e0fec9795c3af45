#include "codecs/zip.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "codecs/zip_format.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"
#include "io/cursor.h"
#include "io/inflate.h"

namespace anyweights {
namespace {

using namespace zip;

struct Entry {
  std::string name;
  std::uint16_t flags = 0;
  std::uint16_t method = 0;
  std::uint32_t crc = 0;
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::uint64_t header_offset = 0;
};

// A member as it is stored. Only its local header says where it starts, and that is read on first
// use, so that listing an archive does not seek all over it.
class Payload final : public View {
 public:
  Payload(const Source& archive, const Entry& entry)
      : View(archive.bytes, entry.stored_size),
        archive_(archive),
        name_(entry.name),
        header_offset_(entry.header_offset) {}

  std::optional<Location> location() const override {
    std::optional<Location> place = source().location();
    if (place) place->offset += start();
    return place;
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(start() + offset, out);
  }

  std::uint64_t start() const {
    if (const std::uint64_t known = start_; known != 0) return known;
    const std::uint64_t size = kLocalHeaderBytes + name_.size();
    Cursor header({archive_.name, own_bytes(read_string(source(), header_offset_, size))},
                  "a zip member's header");
    const bool signed_well = header.view(4) == signature::kLocalHeader;
    header.skip(22);
    const auto name_size = header.number<std::uint16_t>();
    const auto extra_size = header.number<std::uint16_t>();
    const std::uint64_t start = header_offset_ + size + extra_size;
    if (!signed_well || name_size != name_.size() || header.view(name_size) != name_ ||
        !fits(start, this->size(), source().size())) {
      throw damaged(archive_.name,
                    "the header of zip member " + quote(name_) + " disagrees with the directory");
    }
    return start_ = start;
  }

  Source archive_;
  std::string name_;
  std::uint64_t header_offset_;
  mutable std::atomic<std::uint64_t> start_ = 0;
};

// The end record comes last, but for a comment of up to 64 KiB.
std::uint64_t find_end_record(const Source& source) {
  const std::uint64_t size = source.bytes->size();
  for (const std::uint64_t window : {kEndBytes, kEndBytes + 0xFFFF}) {
    const std::uint64_t from = size - std::min(size, window);
    const std::string tail = read_string(*source.bytes, from, window);
    if (tail.size() < kEndBytes) break;
    const std::size_t at = tail.rfind(signature::kEnd, tail.size() - kEndBytes);
    if (at != std::string::npos) return from + at;
  }
  throw cut_short(source.name,
                  fmt::format("it starts as a zip archive, but stops after {}, before the "
                              "directory that ends one",
                              human_bytes(size)));
}

struct CentralDirectory {
  BytesPtr entries;
  std::uint64_t shift = 0;  // What was put before the archive, and its offsets do not count.
};

CentralDirectory find_directory(const Source& source, const Limits& limits) {
  const std::uint64_t end = find_end_record(source);
  Cursor cursor(source, "its zip directory");
  cursor.seek(end + 12);
  std::uint64_t size = cursor.number<std::uint32_t>();
  std::uint64_t offset = cursor.number<std::uint32_t>();
  const bool has_prefix = !looks_like_zip(read_string(*source.bytes, 0, 4));
  std::uint64_t records = end;  // Where the directory must end.
  cursor.seek(end - std::min(end, kLocatorBytes));
  if (cursor.view(4) == signature::kLocator64) {
    cursor.skip(4);
    records = cursor.number<std::uint64_t>();
    if (has_prefix) records = end - std::min(end, kLocatorBytes + kEnd64Bytes);
    cursor.seek(records);
    if (cursor.view(4) != signature::kEnd64) throw damaged(source.name, "its zip64 record is lost");
    cursor.skip(36);
    size = cursor.number<std::uint64_t>();
    offset = cursor.number<std::uint64_t>();
  }
  if (!fits(offset, size, end)) {
    throw cut_short(source.name, "its zip directory lies past its end, so a part is missing");
  }
  if (size > limits.header_bytes) {
    throw over_limit(source.name, "its zip directory takes " + human_bytes(size), limits,
                     &Limits::header_bytes);
  }
  const std::uint64_t shift = has_prefix ? records - std::min(records, offset + size) : 0;
  return {subrange(source.bytes, offset + shift, size), shift};
}

Entry read_entry(Cursor& cursor) {
  if (cursor.view(4) != signature::kDirectoryEntry) {
    throw damaged(cursor.file(), "its zip directory has something else in the place of an entry");
  }
  Entry entry;
  cursor.skip(4);
  entry.flags = cursor.number<std::uint16_t>();
  entry.method = cursor.number<std::uint16_t>();
  cursor.skip(4);
  entry.crc = cursor.number<std::uint32_t>();
  entry.stored_size = cursor.number<std::uint32_t>();
  entry.size = cursor.number<std::uint32_t>();
  const auto name_size = cursor.number<std::uint16_t>();
  const auto extra_size = cursor.number<std::uint16_t>();
  const auto comment_size = cursor.number<std::uint16_t>();
  cursor.skip(8);
  entry.header_offset = cursor.number<std::uint32_t>();
  entry.name = cursor.view(name_size);

  const std::uint64_t extra_end = cursor.position() + extra_size;
  while (cursor.position() + 4 <= extra_end) {
    const auto field = cursor.number<std::uint16_t>();
    const auto field_size = cursor.number<std::uint16_t>();
    const std::uint64_t field_end = std::min(extra_end, cursor.position() + field_size);
    for (std::uint64_t* wide : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (field == kZip64Field && *wide == kSeeZip64) *wide = cursor.number<std::uint64_t>();
    }
    cursor.seek(field_end);
  }
  cursor.seek(extra_end + comment_size);
  return entry;
}

// A member takes several times as much memory as its entry, so a long directory is counted first.
void check_member_limit(const Source& directory, const Limits& limits) {
  constexpr std::uint64_t kShortestEntry = 46;
  constexpr std::uint64_t kMostOtherMembers = 65'535;
  if (directory.bytes->size() / kShortestEntry <= std::max(limits.tensors, kMostOtherMembers))
    return;
  std::uint64_t count = 0;
  for (Cursor cursor(directory, "its zip directory"); cursor.remaining() > 0; ++count) {
    read_entry(cursor);
  }
  if (count - std::min(count, kMostOtherMembers) <= limits.tensors) return;
  throw over_limit(directory.name, "it has " + counted(count, "zip member"), limits,
                   &Limits::tensors);
}

BytesPtr open_member(const Source& archive, const Entry& entry, const std::string& name) {
  if ((entry.flags & kEncryptedFlag) != 0) {
    return absent_bytes(entry.size, unsupported(name, "is encrypted", "unzip the archive first."));
  }
  if (entry.method != kStored && entry.method != kDeflated) {
    const std::string what = fmt::format("is compressed with zip method {}", entry.method);
    return absent_bytes(entry.size, unsupported(name, what, "unzip the archive first."));
  }
  if (entry.method == kStored ? entry.size != entry.stored_size
                              : entry.size / kBestDeflateRatio > entry.stored_size) {
    throw damaged(name, fmt::format("it claims to hold {} in {}", human_bytes(entry.size),
                                    human_bytes(entry.stored_size)));
  }
  BytesPtr bytes = std::make_shared<Payload>(archive, entry);
  if (entry.method == kDeflated) bytes = inflate_raw({name, bytes}, entry.size);
  // Torch writes a zero where it was told not to compute a checksum.
  return entry.crc == 0 ? bytes : with_crc32({name, bytes}, entry.crc);
}

}  // namespace

bool looks_like_zip(std::string_view head) {
  return head.starts_with(signature::kLocalHeader) || head.starts_with(signature::kEnd);
}

bool ends_like_zip(const Bytes& bytes) {
  constexpr std::uint64_t kLongestEnding = kEndBytes + 0xFFFF;
  const std::string tail =
      read_string(bytes, bytes.size() - std::min(bytes.size(), kLongestEnding), kLongestEnding);
  const std::size_t at = tail.rfind(signature::kEnd);
  if (at == std::string::npos || tail.size() - at < kEndBytes) return false;
  std::uint16_t comment_size = 0;
  std::memcpy(&comment_size, &tail[at + kEndBytes - sizeof comment_size], sizeof comment_size);
  return at + kEndBytes + comment_size == tail.size();
}

Archive::Members read_zip(const Source& source, const Limits& limits) {
  const auto [entries, shift] = find_directory(source, limits);
  const Source directory{source.name, entries};
  check_member_limit(directory, limits);
  Cursor cursor(directory, "its zip directory");
  Archive::Members members;
  std::uint64_t unclaimed = source.bytes->size();
  while (cursor.remaining() > 0) {
    Entry entry = read_entry(cursor);
    entry.header_offset += shift;
    if (!fits(entry.header_offset, entry.stored_size, source.bytes->size()) ||
        entry.stored_size > unclaimed) {
      throw damaged(source.name, "zip member " + quote(entry.name) + " does not fit in it");
    }
    unclaimed -= entry.stored_size;

    std::string name = entry.name.substr(entry.name.starts_with("./") ? 2 : 0);
    std::ranges::replace(name, '\\', '/');  // As some Windows tools write them.
    if (name.empty() || name.ends_with('/')) continue;
    if (!members.emplace(name, open_member(source, entry, join_path(source.name, name))).second) {
      throw damaged(source.name, "it has two zip members named " + quote(name));
    }
  }
  return members;
}

std::vector<ZipSeal> read_zip_seals(const Source& source, const Limits& limits) {
  constexpr std::uint64_t kLocalCrcAt = 14;
  constexpr std::uint64_t kDirectoryCrcAt = 16;
  const auto [directory, shift] = find_directory(source, limits);
  const std::uint64_t start = directory->location().value_or(Bytes::Location()).offset;
  std::vector<ZipSeal> seals;
  for (Cursor cursor({source.name, directory}, "its zip directory"); cursor.remaining() > 0;) {
    const std::uint64_t listed = start + cursor.position() + kDirectoryCrcAt;
    Entry entry = read_entry(cursor);
    entry.header_offset += shift;
    const BytesPtr content = open_member(source, entry, join_path(source.name, entry.name));
    const auto location = content->location();
    if (!location) continue;
    std::uint64_t local = entry.header_offset + kLocalCrcAt;
    if ((entry.flags & kDescriptorFlag) != 0) {
      local = location->offset + entry.size;
      if (read_string(*source.bytes, local, 4) == signature::kDescriptor) local += 4;
    }
    if (!fits(local, sizeof entry.crc, start)) {
      throw damaged(source.name, "zip member " + quote(entry.name) + " runs into the directory");
    }
    seals.push_back({content, location->offset, {local, listed}});
  }
  return seals;
}

}  // namespace anyweights
