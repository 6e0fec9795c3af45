// New values in a checkpoint or a SavedModel: which files are copied, and their new checksums.

#include "formats/common/patch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "codecs/protobuf_editing.h"
#include "codecs/sorted_table.h"
#include "codecs/sorted_table_writer.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/tensorflow/files.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/tensorflow.h"
#include "io/directory.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Message;
using Entries = std::map<std::string, std::string>;

std::string verified_text(const BytesPtr& bytes) {
  std::string text = read_string(*bytes, 0, bytes->size());
  bytes->verify();
  return text;
}

std::string with_crc(const std::string& entry, std::uint32_t crc, const Limits& limits) {
  const std::array masked = {mask_crc(crc)};
  const protobuf::NumberStyle style{field::bundle_entry::kCrc, protobuf::Wire::fixed32, sizeof crc,
                                    false, false};
  return verified_text(with_fields(Message({"an entry", own_bytes(entry)}, limits),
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
    std::string& text = entries[key] = verified_text(value);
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
    entries[key] = verified_text(value->location() ? revision.revised(value) : value);
  }
  file.replace(file.whole(), own_bytes(write_sorted_table(entries)));
}

// `table` is the path of a V2 index, or of one V1 file.
void reseal(const std::string& table, const Limits& limits, Revision& revision) {
  const Source source{table, revision.file(table).source()};
  const SortedTable entries = read_sorted_table(source, limits);
  const auto header = entries.find("");
  if (header == entries.end()) throw damaged(table, "it is a table with no checkpoint in it");
  const bool is_bundle =
      (*Message({table, header->second}, limits).begin()).wire == protobuf::Wire::varint;
  (is_bundle ? reseal_bundle : reseal_legacy)(source, entries, limits, revision);
}

// Those files of the model that are an index or a V1 checkpoint.
std::vector<std::string> tables_of(const Patch& patch) {
  std::vector<std::string> tables = patch.model.files;
  std::erase_if(tables, [&](const std::string& path) {
    const auto numbered = NumberedName::parse(path);
    return (numbered && numbered->stem.ends_with(".data")) ||
           !is_table(ModelFile::alone(patch.files.open(path)));
  });
  return tables;
}

// The old one may hold an absolute path, which would lead back to the old weights.
OutputFile state_file(const std::string& folder, const std::string& prefix) {
  std::string name;
  for (const char letter : prefix) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    name += is_plain ? std::string(1, letter)
                     : fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
  }
  const std::string text =
      fmt::format("model_checkpoint_path: \"{0}\"\nall_model_checkpoint_paths: \"{0}\"\n", name);
  return {join_path(folder, "checkpoint"), {{0, own_bytes(text)}}};
}

void copy_checkpoint(Patch& patch) {
  constexpr std::string_view kIndex = ".index";
  const std::string& output = patch.output;
  if (extension_of(output) != ".ckpt") require_same_format(patch);  // That is a prefix, here.
  const std::string table = tables_of(patch).front();
  const auto numbered = NumberedName::parse(table);
  const std::string prefix = base_name(numbered ? numbered->stem : without_end(table, kIndex));
  const bool to_folder =
      patch.asks_for_folder() ||
      (patch.model.origin.kind == Origin::Kind::folder && !output.ends_with(kIndex));
  const std::string renamed = to_folder ? join_path(output, prefix) : without_end(output, kIndex);

  std::vector<std::string> files = patch.model.files;
  std::erase_if(files, [&](const std::string& file) {
    return file == table || is_state_file(ModelFile::alone(patch.files.open(file)));
  });
  files.push_back(table);
  for (const std::string& file : files) {
    patch.copies.push_back({file, renamed + base_name(file).substr(prefix.size())});
  }
  if (to_folder) patch.pointer_files.push_back(state_file(output, prefix));
}

void copy_saved_model(Patch& patch) {
  if (!patch.asks_for_folder() && has_model_extension(patch.output)) {
    throw misuse(
        fmt::format("{} would be a copy of {}, which is not a {} file", printable(patch.output),
                    printable(patch.model.path), extension_of(patch.output)),
        "a SavedModel is a folder; end the output in /.");
  }
  copy_tree(patch, parent_of(patch.model.files.front()));
}

void reseal_tables(Patch& patch) {
  for (const std::string& table : tables_of(patch)) reseal(table, patch.limits(), patch.revision);
}

void finish_saved_model(Patch& patch) {
  reseal_tables(patch);
  const std::vector<std::string> tables = tables_of(patch);
  for (const Patch::Copy& copy : patch.copies) {
    if (std::ranges::count(tables, copy.from) == 0) fit_protobuf_lengths_of(patch, copy);
  }
  if (std::ranges::count(patch.model.files, "fingerprint.pb", base_name) > 0) {
    patch.notes.add("stale_fingerprint",
                    "fingerprint.pb still describes the old model. Remove it if a server tells "
                    "models apart by it.");
  }
}

}  // namespace

PatchHooks checkpoint_patch_hooks() { return {copy_checkpoint, reseal_tables}; }
PatchHooks saved_model_patch_hooks() { return {copy_saved_model, finish_saved_model}; }

}  // namespace anyweights::tensorflow
