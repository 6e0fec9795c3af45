#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/tensorflow/checkpoint.h"
#include "formats/tensorflow/files.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/slices.h"
#include "formats/tensorflow/tensors.h"
#include "io/checksum.h"
#include "views/elementwise.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Message;

// A tensor of strings or variants. Its checksum covers the length of each item as a number of
// fixed size, where the file has a varint.
class Items final : public View {
 public:
  Items(const Source& stored, bool strings, std::uint64_t count, std::uint32_t expected)
      : View(stored.bytes, stored.bytes->size()),
        stored_(stored),
        strings_(strings),
        count_(count),
        expected_(expected) {}

  // Strings are all the lengths, a checksum and all the texts. Each variant is a length, a message
  // and a checksum.
  void verify() const override {
    Cursor cursor(stored_, "an item");
    std::uint32_t crc = 0;
    const auto add_stored = [&](std::uint64_t size) {
      constexpr std::uint64_t kStep = 256 << 10;
      for (std::uint64_t at = 0; at < size; at += kStep) {
        crc = extend_crc32c(crc, std::as_bytes(std::span(cursor.view(std::min(kStep, size - at)))));
      }
    };
    for (std::uint64_t item = 0; item < count_; ++item) {
      const std::uint64_t length = protobuf::read_varint(cursor);
      const bool narrow = strings_ && length >> 32 == 0;
      crc = extend_crc32c(crc, std::as_bytes(std::span(&length, 1)).first(narrow ? 4 : 8));
      if (strings_) continue;
      add_stored(length);
      add_stored(sizeof crc);
    }
    add_stored(cursor.remaining());
    if (crc == expected_) return;
    throw damaged(stored_.name, fmt::format("its CRC-32C checksum is {:08x}, but should be {:08x}",
                                            crc, expected_));
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
  }

  Source stored_;
  bool strings_;
  std::uint64_t count_;
  std::uint32_t expected_;
};

std::uint32_t crc_of(const Message& entry) {
  return unmask_crc(static_cast<std::uint32_t>(entry.integer(field::bundle_entry::kCrc)));
}

class BundleReader {
 public:
  BundleReader(const ModelFile& index, const SortedTable& table, Collector& collector)
      : index_(index), table_(table), collector_(collector) {}

  void read() {
    read_header(parse(table_.at("")));
    for (const auto& [key, value] : table_) {
      const Message entry = parse(value);
      if (key.empty()) continue;
      const ElementType type = ElementType::numbered(entry.integer(field::bundle_entry::kType));
      if (type.is_opaque()) keep_for_verifying(key, entry, type);
      if (is_slice_key(key)) continue;
      collect(collector_, key, type, entry.child(field::bundle_entry::kShape), [&](std::uint64_t) {
        return entry.find(field::bundle_entry::kSlices) ? sliced_values(key, entry, type)
                                                        : values(entry, type);
      });
    }
    Checkpoint& checkpoint = collector_.checkpoint();
    checkpoint.files.push_back(index_.name);
    for (const auto& [number, shard] : shards_) checkpoint.files.push_back(shard.name);
    checkpoint.layout = shard_count_ > 1 ? "V2, " + counted(shard_count_, "shard") : "V2";
  }

 private:
  Message parse(const BytesPtr& value) const {
    value->verify();
    return {{index_.name, value}, collector_.limits()};
  }

  void read_header(const Message& header) {
    using namespace field::bundle_header;
    shard_count_ = header.integer(kShards);
    big_endian_ = header.integer(kEndianness) != 0;
    if (header.child(kVersion).integer(kOldestReader) > 1) {
      throw unsupported(index_.name, "is a checkpoint in a newer layout than this version reads");
    }
  }

  const Source& shard(std::uint64_t number) {
    if (const auto open = shards_.find(number); open != shards_.end()) return open->second;
    if (number >= shard_count_) throw damaged(index_.name, "it names a shard that it cannot have");
    const std::string name = data_file_name(base_name(index_.member), number, shard_count_);
    return shards_.emplace(number, index_.neighbour(name)).first->second;
  }

  Source stored(const Message& entry) {
    const Source& file = shard(entry.integer(field::bundle_entry::kShard));
    const std::uint64_t offset = entry.integer(field::bundle_entry::kOffset);
    const std::uint64_t size = entry.integer(field::bundle_entry::kSize);
    if (!fits(offset, size, file.bytes->size())) throw runs_past(file, offset, size);
    return {file.name, subrange(file.bytes, offset, size)};
  }

  BytesPtr values(const Message& entry, const ElementType& type) {
    const Source source = stored(entry);
    if (source.bytes->size() % type.bytes() != 0) {
      throw damaged(index_.name, "the size of the tensor is not a whole number of elements");
    }
    const BytesPtr data = with_crc32c(source, crc_of(entry));
    return big_endian_ ? byte_swapped(data, type.dtype) : data;
  }

  BytesPtr sliced_values(const std::string& name, const Message& entry, const ElementType& type) {
    const Shape whole = shape_of(entry.child(field::bundle_entry::kShape), collector_);
    std::vector<Tile> tiles;
    for (const Message& extents : entry.children(field::bundle_entry::kSlices)) {
      Slice slice(name, extents, whole, collector_);
      const auto found = table_.find(slice.key);
      if (found == table_.end()) throw damaged(index_.name, "a slice of the variable is missing");
      const Message part = parse(found->second);
      if (part.integer(field::bundle_entry::kType) != type.number) {
        throw damaged(index_.name, "a slice of the variable has another type");
      }
      slice.tile.data = values(part, type);
      tiles.push_back(std::move(slice.tile));
    }
    return join_slices(std::move(tiles), type.dtype, whole, index_.name);
  }

  void keep_for_verifying(const std::string& key, const Message& entry, const ElementType& type) {
    if (big_endian_ || entry.find(field::bundle_entry::kSlices)) return;
    std::vector<BytesPtr>& members = collector_.checkpoint().members;
    try {
      Source source = stored(entry);
      source.name += " (" + quote(key) + ")";
      const auto count =
          element_count(shape_of(entry.child(field::bundle_entry::kShape), collector_));
      members.push_back(std::make_shared<Items>(source, type.number == ElementType::kString,
                                                count.value_or(0), crc_of(entry)));
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::corrupt) throw;
      report_fault(collector_.checkpoint(), collector_.options(), about_tensor(key, error));
    }
  }

  const ModelFile& index_;
  const SortedTable& table_;
  Collector& collector_;
  std::uint64_t shard_count_ = 0;
  bool big_endian_ = false;
  std::map<std::uint64_t, Source> shards_;
};

}  // namespace

void read_bundle(const ModelFile& index, const SortedTable& table, Collector& collector) {
  BundleReader(index, table, collector).read();
}

}  // namespace anyweights::tensorflow
