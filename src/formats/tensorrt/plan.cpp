#include "formats/tensorrt/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"
#include "io/cursor.h"

namespace anyweights::tensorrt {
namespace {

constexpr std::string_view kSectionedMagic = "ftrt";
constexpr std::string_view kRtxMagic = "vtrt";
constexpr std::string_view kBareMagic = "ptrt";
constexpr std::uint64_t kBareHeaderBytes = 24;
constexpr std::uint64_t kMostSections = 1024;
constexpr int kVersionParts = 4;

// The payload is a run of values, each after a tag of its type. It starts with the version, as four
// values of one byte. The tag gained its high bit along with the header of TensorRT 8.
constexpr std::uint32_t kOldByteTag = 0x00010002;
constexpr std::uint32_t kByteTag = 0x00018002;

void append_part(std::string& version, std::uint8_t part) {
  version += fmt::format("{}{}", version.empty() ? "" : ".", part);
}

// Since 8.6: magic, 0, the count of sections, the size, the version, 4 bytes, and a table of
// (tag backwards, 0, offset, size). TensorRT-RTX has a further part of the header before that
// table.
Plan read_sectioned(Cursor& cursor, bool is_rtx) {
  constexpr std::uint64_t kRtxTableAt = 64;
  Plan plan{.is_rtx = is_rtx};
  cursor.skip(4);
  const auto count = cursor.number<std::uint64_t>();
  plan.size = cursor.number<std::uint64_t>();
  for (int i = 0; i < kVersionParts; ++i) append_part(plan.version, cursor.number<std::uint8_t>());
  cursor.seek(is_rtx ? kRtxTableAt : cursor.position() + 4);
  if (count > kMostSections) {
    throw damaged(cursor.file(), "its header lists " + counted(count, "section"));
  }
  while (plan.sections.size() < count) {
    Plan::Section& section = plan.sections.emplace_back();
    section.tag = cursor.view(4);
    std::ranges::reverse(section.tag);
    cursor.skip(4);
    section.offset = cursor.number<std::uint64_t>();
    section.size = cursor.number<std::uint64_t>();
    if (!fits(section.offset, section.size, plan.size)) {
      throw damaged(cursor.file(), "its section " + quote(section.tag) + " does not fit in it");
    }
  }
  return plan;
}

// In 7: magic, 4 bytes, a serial number, the size of the payload, and its CRC-32.
// In 8.0 to 8.5: magic, 0, a serial number, 0, and the size of the payload.
Plan read_bare(const Source& source, Cursor& cursor) {
  Plan plan;
  cursor.seek(kBareHeaderBytes);
  for (int i = 0; i < kVersionParts; ++i) {
    const auto tag = cursor.number<std::uint32_t>();
    if (tag != kOldByteTag && tag != kByteTag) return {.size = source.bytes->size()};
    append_part(plan.version, cursor.number<std::uint8_t>());
  }
  cursor.seek(4);
  const bool old = cursor.number<std::uint32_t>() != 0;
  cursor.skip(old ? 4 : 8);
  const auto payload = cursor.number<std::uint64_t>();
  const Checked size = checked_add(payload, kBareHeaderBytes);
  if (!size) throw damaged(source.name, "its header gives an impossible size");
  plan.size = *size;
  plan.sections.push_back({"payload", kBareHeaderBytes, payload});
  const auto crc = old ? cursor.number<std::uint32_t>() : 0;
  if (crc != 0 && plan.size <= source.bytes->size()) {
    plan.checked =
        with_crc32({source.name, subrange(source.bytes, kBareHeaderBytes, payload)}, crc);
  }
  return plan;
}

}  // namespace

// Text may start with these letters too, but has no zeros after them.
bool looks_like_plan(std::string_view head) {
  return (head.starts_with(kSectionedMagic) || head.starts_with(kBareMagic) ||
          head.starts_with(kRtxMagic)) &&
         head.size() >= 8 && head[7] == '\0';
}

Plan read_plan(const Source& source) {
  Cursor cursor(source, "the header of its engine");
  const std::string magic(cursor.view(4));
  return magic == kBareMagic ? read_bare(source, cursor)
                             : read_sectioned(cursor, magic == kRtxMagic);
}

}  // namespace anyweights::tensorrt
