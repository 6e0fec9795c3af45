#include "codecs/sorted_table.h"

#include <fmt/format.h>
#include <snappy-c.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <mutex>

#include "codecs/protobuf.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"
#include "io/cursor.h"

namespace anyweights {
namespace {

using protobuf::read_varint;
using namespace sorted_table;

// Snappy has no random access, so a table keeps the one block that it expanded last.
struct LastBlock {
  std::mutex mutex;
  std::uint64_t offset = 0;
  std::shared_ptr<const std::string> content;
};

class SnappyBlock final : public View {
 public:
  SnappyBlock(Source block, std::uint64_t size, std::uint64_t offset,
              std::shared_ptr<LastBlock> last)
      : View(std::move(block.bytes), size),
        name_(std::move(block.name)),
        offset_(offset),
        last_(std::move(last)) {}

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    std::memcpy(out.data(), content()->data() + offset, out.size());
  }

  std::shared_ptr<const std::string> content() const {
    const std::scoped_lock lock(last_->mutex);
    if (last_->content && last_->offset == offset_) return last_->content;
    const std::string stored = read_string(source(), 0, source().size());
    source().verify();
    std::string expanded(size(), '\0');
    std::size_t length = expanded.size();
    if (snappy_uncompress(stored.data(), stored.size(), expanded.data(), &length) != SNAPPY_OK) {
      throw damaged(name_, "it is not valid Snappy");
    }
    last_->offset = offset_;
    return last_->content = std::make_shared<const std::string>(std::move(expanded));
  }

  std::string name_;
  std::uint64_t offset_;
  std::shared_ptr<LastBlock> last_;
};

class TableReader {
 public:
  TableReader(const Source& source, const Limits& limits) : source_(source), limits_(limits) {}

  SortedTable read() {
    if (!looks_like_sorted_table(*source_.bytes)) {
      throw cut_short(source_.name, "it does not end in the footer of a table");
    }
    Cursor footer(source_, "its footer");
    footer.seek(source_.bytes->size() - kFooterBytes);
    const Handle meta_index = read_handle(footer);  // Empty in a checkpoint.
    const Handle index = read_handle(footer);
    open_block(meta_index).checked->verify();

    SortedTable blocks;
    read_block(index, blocks);
    SortedTable table;
    std::uint64_t reached = 0;
    for (const auto& [last_key, value] : blocks) {
      value->verify();
      Cursor cursor({source_.name, value}, "its list of blocks");
      const Handle handle = read_handle(cursor);
      if (handle.offset < reached) throw damaged(source_.name, "its blocks overlap");
      read_block(handle, table);
      reached = handle.offset + handle.size;
    }
    return table;
  }

 private:
  struct Handle {
    std::uint64_t offset;
    std::uint64_t size;
  };

  // Keys are read past the checksum, so that a damaged value fails only when it is read.
  struct Block {
    std::string name;
    BytesPtr unchecked;
    BytesPtr checked;
  };

  static Handle read_handle(Cursor& cursor) { return {read_varint(cursor), read_varint(cursor)}; }

  Block open_block(Handle handle) const {
    const auto [offset, size] = handle;
    if (!fits(offset, size, source_.bytes->size() - kFooterBytes - kTrailerBytes)) {
      throw damaged(source_.name, "one of its blocks lies outside of it");
    }
    const std::string name = fmt::format("{} (block at byte {})", source_.name, grouped(offset));
    Cursor trailer({name, subrange(source_.bytes, offset + size, kTrailerBytes)}, "its trailer");
    const auto compression = trailer.number<std::uint8_t>();
    const BytesPtr covered = with_crc32c({name, subrange(source_.bytes, offset, size + 1)},
                                         unmask_crc(trailer.number<std::uint32_t>()));
    const BytesPtr stored = subrange(covered, 0, size);
    if (compression == kUncompressed) return {name, subrange(source_.bytes, offset, size), stored};

    covered->verify();
    if (compression != kSnappy) {
      throw unsupported(name, fmt::format("uses the unknown compression {}", compression));
    }
    constexpr std::uint64_t kBestRatio = 22;  // A copy of 64 bytes takes 3.
    Cursor cursor({name, stored}, "its size");
    const std::uint64_t expanded = read_varint(cursor);
    if (expanded / kBestRatio > size) throw damaged(name, "it is not valid Snappy");
    if (expanded > limits_.header_bytes) {
      throw over_limit(name, "it expands to " + human_bytes(expanded), limits_,
                       &Limits::header_bytes);
    }
    const auto content =
        std::make_shared<SnappyBlock>(Source{name, stored}, expanded, offset, last_);
    return {name, content, content};
  }

  void read_block(Handle handle, SortedTable& table) {
    const Block block = open_block(handle);
    try {
      read_entries(block, table);
    } catch (const Error&) {
      block.checked->verify();  // If this fails too, it is the better explanation.
      throw;
    }
  }

  // Each key begins with part of the one before. A list of the places where none does, which
  // serves searching, ends the block.
  void read_entries(const Block& block, SortedTable& table) {
    const std::uint64_t size = block.unchecked->size();
    Cursor cursor({block.name, block.unchecked}, "an entry");
    cursor.seek(std::max<std::uint64_t>(size, 4) - 4);
    const std::uint64_t tail = (cursor.number<std::uint32_t>() + std::uint64_t{1}) * 4;
    if (tail >= size) throw damaged(block.name, "it has no entries");

    std::string key;
    for (cursor.seek(0); cursor.position() < size - tail;) {
      const std::uint64_t shared = read_varint(cursor);
      const std::uint64_t own = read_varint(cursor);
      const std::uint64_t value = read_varint(cursor);
      if (shared > key.size() || !fits(cursor.position(), own, size - tail) ||
          !fits(cursor.position() + own, value, size - tail)) {
        throw damaged(block.name, "one of its entries is malformed");
      }
      key_bytes_ += shared + own;
      if (key_bytes_ > limits_.header_bytes) {
        throw over_limit(source_.name, "its keys are very long", limits_, &Limits::header_bytes);
      }
      key.resize(shared);
      key += cursor.view(own);
      if (!table.empty() && key <= table.rbegin()->first) {
        throw damaged(block.name, "its keys are out of order");
      }
      table.emplace_hint(table.end(), key, subrange(block.checked, cursor.position(), value));
      cursor.skip(value);
    }
  }

  const Source& source_;
  const Limits& limits_;
  std::shared_ptr<LastBlock> last_ = std::make_shared<LastBlock>();
  std::uint64_t key_bytes_ = 0;
};

}  // namespace

bool looks_like_sorted_table(const Bytes& file) {
  return file.size() >= kFooterBytes + kTrailerBytes &&
         read_string(file, file.size() - kMagic.size(), kMagic.size()) == kMagic;
}

SortedTable read_sorted_table(const Source& source, const Limits& limits) {
  return TableReader(source, limits).read();
}

std::uint32_t unmask_crc(std::uint32_t stored) { return std::rotl(stored - kMaskDelta, 15); }

}  // namespace anyweights
