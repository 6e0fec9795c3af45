#include "codecs/flatbuffer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights::flatbuffer {

// A builder writes backwards and shares its lists of fields, so reads jump to and fro. Pages serve
// that better than the window of a `Cursor`.
struct Table::Reader {
  static constexpr std::uint64_t kPageBytes = 4096;
  static constexpr std::size_t kMostPages = 2048;

  Source source;
  Limits limits;
  std::unordered_map<std::uint64_t, std::string> pages{};
  std::uint64_t tables = 0;
  std::uint64_t copied = 0;

  void require(std::uint64_t offset, std::uint64_t size) const {
    if (fits(offset, size, source.bytes->size())) return;
    throw cut_short(source.name, fmt::format("it points to {} at byte {}, but holds only {}",
                                             counted(size, "byte"), grouped(offset),
                                             grouped(source.bytes->size())));
  }

  void copy(std::uint64_t offset, char* out, std::size_t size) {
    require(offset, size);
    while (size > 0) {
      if (pages.size() == kMostPages) pages.clear();
      std::string& page = pages[offset / kPageBytes];
      const std::uint64_t lead = offset % kPageBytes;
      if (page.empty()) page = read_string(*source.bytes, offset - lead, kPageBytes);
      const std::size_t taken = page.copy(out, size, lead);
      offset += taken;
      out += taken;
      size -= taken;
    }
  }

  template <class T>
  T number(std::uint64_t offset) {
    T value;
    copy(offset, reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::uint64_t follow(std::uint64_t offset) { return offset + number<std::uint32_t>(offset); }

  void hold(std::uint64_t count) const {
    if (count > limits.objects) {
      throw over_limit(source.name, "it has very many tables", limits, &Limits::objects);
    }
  }

  void charge(std::uint64_t bytes) {
    copied += bytes;
    if (copied > limits.header_bytes) {
      throw over_limit(source.name, "its names and lists take over " + human_bytes(copied), limits,
                       &Limits::header_bytes);
    }
  }
};

Table::Table(std::shared_ptr<Reader> reader, std::uint64_t start)
    : reader_(std::move(reader)), start_(start) {
  reader_->hold(++reader_->tables);
}

Table Table::root(Source source, const Limits& limits) {
  const auto reader = std::make_shared<Reader>(Reader{std::move(source), limits});
  return {reader, reader->follow(0)};
}

const std::string& Table::file() const { return reader_->source.name; }

void Table::copy(std::uint64_t offset, void* out, std::size_t size) const {
  reader_->copy(offset, static_cast<char*>(out), size);
}

// A table starts with the distance back to its list of fields: two sizes, then an offset for each.
std::optional<std::uint64_t> Table::field(std::uint16_t slot) const {
  const std::int64_t list =
      static_cast<std::int64_t>(start_) - reader_->number<std::int32_t>(start_);
  if (list < 0) throw damaged(file(), "a table at byte " + grouped(start_) + " has no fields");
  const std::uint64_t entry = (slot + 2U) * sizeof(std::uint16_t);
  if (entry + sizeof(std::uint16_t) > reader_->number<std::uint16_t>(list)) return std::nullopt;
  const auto offset = reader_->number<std::uint16_t>(list + entry);
  return offset != 0 ? std::optional(start_ + offset) : std::nullopt;
}

Table::Extent Table::vector(std::uint16_t slot, std::size_t width) const {
  const auto at = field(slot);
  if (!at) return {};
  const std::uint64_t head = reader_->follow(*at);
  const Extent extent{head + sizeof(std::uint32_t), reader_->number<std::uint32_t>(head)};
  reader_->require(extent.start, extent.count * width);
  return extent;
}

std::optional<Table> Table::table(std::uint16_t slot) const {
  const auto at = field(slot);
  return at ? std::optional(Table(reader_, reader_->follow(*at))) : std::nullopt;
}

std::vector<Table> Table::tables(std::uint16_t slot) const {
  const auto [start, count] = vector(slot, sizeof(std::uint32_t));
  reader_->hold(reader_->tables + count);
  std::vector<Table> found;
  while (found.size() < count) {
    found.push_back({reader_, reader_->follow(start + (found.size() * sizeof(std::uint32_t)))});
  }
  return found;
}

std::string Table::text(std::uint16_t slot) const {
  const auto [start, count] = vector(slot, 1);
  reader_->charge(count);
  std::string text(count, '\0');
  copy(start, text.data(), count);
  return text;
}

std::vector<std::int32_t> Table::integers(std::uint16_t slot) const {
  const auto [start, count] = vector(slot, sizeof(std::int32_t));
  reader_->charge(count * sizeof(std::int32_t));
  std::vector<std::int32_t> values(count);
  copy(start, values.data(), count * sizeof(std::int32_t));
  return values;
}

BytesPtr Table::bytes(std::uint16_t slot, std::size_t width) const {
  const auto [start, count] = vector(slot, width);
  return subrange(reader_->source.bytes, start, count * width);
}

}  // namespace anyweights::flatbuffer
