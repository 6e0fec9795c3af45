#include "codecs/zip_writer.h"

#include <algorithm>
#include <memory>

#include "codecs/packing.h"
#include "codecs/zip_format.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"

namespace anyweights {
namespace {

using namespace zip;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

constexpr uint64_t kAlignment = 64;
constexpr uint64_t kLargest16 = 0xFFFF;
constexpr uint64_t kFieldHeaderBytes = 4;
constexpr uint16_t kPaddingField = 0x4246;  // "FB", as PyTorch calls it.
constexpr uint16_t kPlainVersion = 20;
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kFirstDay = 0x21;  // 1 January 1980.

struct WrittenEntry {
  std::string name;
  uint64_t offset = 0;
  uint64_t size = 0;
  std::vector<std::shared_ptr<RunningCrc>> crcs{};

  uint32_t crc() const {
    uint32_t crc = 0;
    for (const auto& part : crcs) crc = part->value(crc);
    return crc;
  }
};

uint64_t narrowed(uint64_t number) { return std::min<uint64_t>(number, kSeeZip64); }

// Holds those of `numbers` that have no room in their own fields.
std::string zip64_field(std::initializer_list<uint64_t> numbers) {
  std::string wide;
  for (const uint64_t number : numbers) {
    if (number >= kSeeZip64) append_number<uint64_t>(wide, number);
  }
  std::string field;
  if (wide.empty()) return field;
  append_number<uint16_t>(field, kZip64Field);
  append_number<uint16_t>(field, wide.size());
  return field + wide;
}

// The fields that a local header and a directory entry share.
void describe(std::string& out, const WrittenEntry& entry, uint32_t crc, const std::string& extra) {
  const bool wide = std::max(entry.size, entry.offset) >= kSeeZip64;
  append_number<uint16_t>(out, wide ? kZip64Version : kPlainVersion);
  append_number<uint16_t>(out, kUtf8Flag);
  append_number<uint16_t>(out, kStored);
  append_number<uint16_t>(out, 0);  // Midnight.
  append_number<uint16_t>(out, kFirstDay);
  append_number<uint32_t>(out, crc);
  append_number<uint32_t>(out, narrowed(entry.size));
  append_number<uint32_t>(out, narrowed(entry.size));
  append_number<uint16_t>(out, entry.name.size());
  append_number<uint16_t>(out, extra.size());
}

std::string local_header(const WrittenEntry& entry, uint32_t crc) {
  std::string extra = zip64_field({entry.size, entry.size});
  const uint64_t unpadded =
      entry.offset + kLocalHeaderBytes + entry.name.size() + extra.size() + kFieldHeaderBytes;
  const uint64_t padding = -unpadded % kAlignment;
  append_number<uint16_t>(extra, kPaddingField);
  append_number<uint16_t>(extra, padding);
  extra.append(padding, 'Z');
  std::string header(signature::kLocalHeader);
  describe(header, entry, crc, extra);
  return header + entry.name + extra;
}

void append_directory_entry(std::string& out, const WrittenEntry& entry, uint32_t crc) {
  constexpr std::size_t kUnusedBytes = 10;  // The comment's size, the disk and the attributes.
  const std::string extra = zip64_field({entry.size, entry.size, entry.offset});
  out += signature::kDirectoryEntry;
  append_number<uint16_t>(out, kZip64Version);
  describe(out, entry, crc, extra);
  out.append(kUnusedBytes, '\0');
  append_number<uint32_t>(out, narrowed(entry.offset));
  out += entry.name + extra;
}

void append_end(std::string& out, uint64_t entries, uint64_t offset) {
  constexpr uint64_t kEnd64Rest = 44;
  const uint64_t size = out.size();
  if (entries >= kLargest16 || offset + size >= kSeeZip64) {
    out += signature::kEnd64;
    append_number<uint64_t>(out, kEnd64Rest);
    append_number<uint16_t>(out, kZip64Version);
    append_number<uint16_t>(out, kZip64Version);
    append_number<uint64_t>(out, 0);  // Two disk numbers.
    for (const uint64_t number : {entries, entries, size, offset})
      append_number<uint64_t>(out, number);
    out += signature::kLocator64;
    append_number<uint32_t>(out, 0);
    append_number<uint64_t>(out, offset + size);
    append_number<uint32_t>(out, 1);  // Disks.
  }
  out += signature::kEnd;
  append_number<uint32_t>(out, 0);  // Two disk numbers.
  append_number<uint16_t>(out, std::min(entries, kLargest16));
  append_number<uint16_t>(out, std::min(entries, kLargest16));
  append_number<uint32_t>(out, narrowed(size));
  append_number<uint32_t>(out, narrowed(offset));
  append_number<uint16_t>(out, 0);  // No comment.
}

std::string directory(const std::vector<WrittenEntry>& entries, uint64_t offset, bool with_crcs) {
  std::string out;
  for (const WrittenEntry& entry : entries)
    append_directory_entry(out, entry, with_crcs ? entry.crc() : 0);
  append_end(out, entries.size(), offset);
  return out;
}

}  // namespace

OutputFile lay_out_zip(std::string path, const std::vector<ZipMember>& members) {
  OutputFile file{std::move(path), {}};
  const auto sum = [&](uint64_t a, uint64_t b) {
    if (const Checked total = checked_add(a, b)) return *total;
    throw unsupported(file.path, "would be larger than any file can be");
  };
  const auto entries = std::make_shared<std::vector<WrittenEntry>>();
  uint64_t end = 0;
  for (const ZipMember& member : members) {
    if (member.name.size() > kLargest16) {
      throw unsupported("the name " + quote(member.name), "is too long for a zip archive");
    }
    WrittenEntry entry{member.name, end};
    for (const BytesPtr& data : member.content) entry.size = sum(entry.size, data->size());
    const uint64_t header_size = local_header(entry, 0).size();
    file.parts.push_back(late_part(end, header_size, [entries, i = entries->size()] {
      return local_header((*entries)[i], (*entries)[i].crc());
    }));
    end = sum(end, header_size);
    for (const BytesPtr& data : member.content) {
      entry.crcs.push_back(std::make_shared<RunningCrc>(RunningCrc::Kind::crc32, data));
      file.parts.push_back({end, data, member.tensor, entry.crcs.back()});
      end = sum(end, data->size());
    }
    entries->push_back(std::move(entry));
  }
  file.parts.push_back(late_part(end, directory(*entries, end, false).size(),
                                 [entries, end] { return directory(*entries, end, true); }));
  return file;
}

}  // namespace anyweights
