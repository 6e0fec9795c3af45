#include "formats/tensorflow/resealing.h"

#include <array>
#include <map>

#include "codecs/protobuf_editing.h"
#include "codecs/sorted_table.h"
#include "codecs/sorted_table_writer.h"
#include "core/errors.h"
#include "formats/tensorflow/files.h"
#include "formats/tensorflow/schema.h"
#include "io/directory.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Message;
using Entries = std::map<std::string, std::string>;

std::string text_of(const BytesPtr& bytes) {
  std::string text = read_string(*bytes, 0, bytes->size());
  bytes->verify();
  return text;
}

std::string with_crc(const std::string& entry, std::uint32_t crc, const Limits& limits) {
  const std::array masked = {mask_crc(crc)};
  const protobuf::NumberStyle style{field::bundle_entry::kCrc, protobuf::Wire::fixed32, sizeof crc,
                                    false, false};
  return text_of(with_fields(Message({"an entry", own_bytes(entry)}, limits),
                             std::array{field::bundle_entry::kCrc}, field::bundle_entry::kCrc,
                             numbers_field(style, bytes_of<std::uint32_t>(masked))));
}

// The index holds a checksum for each tensor, so it is written after them.
void reseal_bundle(const Source& index, const SortedTable& table, const Limits& limits,
                   Revision& revision) {
  const std::uint64_t shards =
      Message({index.name, table.at("")}, limits).integer(field::bundle_header::kShards);
  Entries entries;
  std::map<std::string, std::shared_ptr<RunningCrc>> crcs;
  for (const auto& [key, value] : table) {
    std::string& text = entries[key] = text_of(value);
    const Message entry({index.name, own_bytes(text)}, limits);
    if (key.empty() || entry.integer(field::bundle_entry::kSize) == 0) continue;
    Splices& shard = revision.file(
        data_file_name(index.name, entry.integer(field::bundle_entry::kShard), shards));
    const Splices::Range range{entry.integer(field::bundle_entry::kOffset),
                               entry.integer(field::bundle_entry::kSize)};
    if (!shard.touches(range)) continue;
    crcs[key] = shard.checksum(range, RunningCrc::Kind::crc32c);
    text = with_crc(text, 0, limits);
  }
  if (crcs.empty()) return;
  Splices& file = revision.file(index.name);
  file.replace(file.whole(), late_part(0, write_sorted_table(entries).size(), [=]() mutable {
                 for (const auto& [key, crc] : crcs) {
                   entries[key] = with_crc(entries[key], crc->value(), limits);
                 }
                 return write_sorted_table(entries);
               }));
}

// The values lie in the table, as protobuf fields that may have changed their size.
void reseal_legacy(const Source& source, const SortedTable& table, const Limits& limits,
                   Revision& revision) {
  Splices& file = revision.file(source.name);
  if (!file.touches(file.whole())) return;
  Entries entries;
  for (const auto& [key, value] : table) {
    value->verify();
    if (value->location()) {
      const Splices::Range range = revision.site_of(*value).range;
      protobuf::fit_lengths(file, Message(source, limits).part(range.offset, range.size));
    }
    entries[key] = text_of(value->location() ? revision.revised(value) : value);
  }
  file.replace(file.whole(), own_bytes(write_sorted_table(entries)));
}

}  // namespace

void reseal(const std::string& table, const Limits& limits, Revision& revision) {
  const Source source{table, revision.file(table).source()};
  const SortedTable entries = read_sorted_table(source, limits);
  const auto header = entries.find("");
  if (header == entries.end()) throw damaged(table, "it is a table with no checkpoint in it");
  const bool is_bundle =
      (*Message({table, header->second}, limits).begin()).wire == protobuf::Wire::varint;
  (is_bundle ? reseal_bundle : reseal_legacy)(source, entries, limits, revision);
}

}  // namespace anyweights::tensorflow
