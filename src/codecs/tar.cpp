#include "codecs/tar.h"

#include <fmt/format.h>

#include <charconv>
#include <optional>

#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"
#include "io/cursor.h"

namespace anyweights {
namespace {

constexpr std::size_t kBlock = 512;
constexpr std::uint64_t kLongestExtension = 1 << 20;

struct Field {
  std::size_t offset;
  std::size_t size;

  std::string_view raw(std::string_view header) const { return header.substr(offset, size); }
  std::string text(std::string_view header) const {
    return std::string(raw(header).substr(0, raw(header).find('\0')));
  }
};

namespace field {
constexpr Field kName{0, 100};
constexpr Field kSize{124, 12};
constexpr Field kChecksum{148, 8};
constexpr Field kType{156, 1};
constexpr Field kLink{157, 100};
constexpr Field kMagic{257, 6};
constexpr Field kPrefix{345, 155};
}  // namespace field

namespace type {
constexpr std::string_view kFiles{"0\0007", 3};
constexpr char kHardLink = '1';
constexpr char kLongName = 'L';
constexpr char kPax = 'x';
constexpr char kSparse = 'S';
}  // namespace type

std::optional<std::uint64_t> parse_number(std::string_view text, int base) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  std::uint64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return parsed.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

// Octal, or big-endian binary after a marker byte for 8 GiB and more.
std::optional<std::uint64_t> parse_size(std::string_view text) {
  if (text.front() != '\x80') return parse_number(text, 8);
  std::uint64_t number = 0;
  for (const char byte : text.substr(4)) number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

// What extension headers say about the member that follows them.
struct Overrides {
  std::optional<std::string> name;
  std::optional<std::uint64_t> size;

  // Each record is "LENGTH KEY=VALUE\n".
  void read_pax(std::string_view records) {
    while (const auto length = parse_number(records, 10)) {
      if (*length == 0 || *length > records.size()) return;
      std::string_view record = records.substr(0, *length - 1);
      record.remove_prefix(record.find(' ') + 1);
      if (record.starts_with("path=")) name = record.substr(5);
      if (record.starts_with("size=")) size = parse_number(record.substr(5), 10);
      records.remove_prefix(*length);
    }
  }
};

std::string member_name(std::string_view header) {
  const bool ustar = field::kMagic.text(header) == "ustar";
  return join_path(ustar ? field::kPrefix.text(header) : "", field::kName.text(header));
}

std::string relative(const std::string& name) {
  std::size_t start = name.starts_with("./") ? 2 : 0;
  while (start < name.size() && name[start] == '/') ++start;
  return name.substr(start);
}

}  // namespace

bool looks_like_tar(std::string_view head) {
  if (head.size() < kBlock) return false;
  std::uint64_t sum = field::kChecksum.size * ' ';
  for (const char byte : head.substr(0, kBlock)) sum += static_cast<unsigned char>(byte);
  for (const char byte : field::kChecksum.raw(head)) sum -= static_cast<unsigned char>(byte);
  return parse_number(field::kChecksum.raw(head), 8) == sum;
}

Archive::Members read_tar(const Source& source) {
  Cursor cursor(source, "a member of its tar archive");
  Archive::Members members;
  Overrides next;
  // Only the block of zeros at its end tells a whole archive from one that is cut between members.
  while (true) {
    const std::string header(cursor.view(kBlock));
    if (header.find_first_not_of('\0') == std::string::npos) break;
    const auto size = next.size ? next.size : parse_size(field::kSize.raw(header));
    if (!size || (kComparesChecksums && !looks_like_tar(header))) {
      throw damaged(source.name, fmt::format("the tar header at byte {} is not valid",
                                             grouped(cursor.position() - kBlock)));
    }
    const BytesPtr data = cursor.lazy(*size);
    cursor.skip(-*size % kBlock);

    const char kind = field::kType.raw(header).front();
    if (kind == type::kPax || kind == type::kLongName) {
      const std::string extension = read_string(*data, 0, kLongestExtension);
      if (kind == type::kPax) next.read_pax(extension);
      if (kind == type::kLongName) next.name = extension.substr(0, extension.find('\0'));
      continue;
    }
    // As when tar extracts, a later member replaces an earlier one of the same name.
    const std::string name = relative(next.name.value_or(member_name(header)));
    const auto linked = members.find(relative(field::kLink.text(header)));
    if (kind == type::kSparse || name.find("GNUSparseFile.") != std::string::npos) {
      members[name] = absent_bytes(
          *size, unsupported(join_path(source.name, name), "is stored as a sparse tar member",
                             "extract the archive first."));
    } else if (type::kFiles.find(kind) != std::string_view::npos) {
      members[name] = data;
    } else if (kind == type::kHardLink && linked != members.end()) {
      members[name] = linked->second;
    }
    next = {};
  }
  return members;
}

}  // namespace anyweights
