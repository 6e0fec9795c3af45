#include "formats/tensorflow/write.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "codecs/packing.h"
#include "codecs/sorted_table_writer.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "formats/common/writing.h"
#include "formats/tensorflow/files.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/tensors.h"
#include "io/checksum.h"
#include "io/file_system.h"

namespace anyweights::tensorflow {
namespace {

constexpr const char* kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";

// The plain types, and not the quantized ones that share their dtypes.
constexpr auto kWrittenTypes =
    std::to_array<std::uint64_t>({1, 2, 3, 4, 5, 6, 8, 9, 10, 14, 17, 18, 19, 22, 23, 24, 25});

std::optional<std::uint64_t> number_of(DType dtype) {
  for (const std::uint64_t number : kWrittenTypes) {
    if (ElementType::numbered(number).dtype == dtype) return number;
  }
  return std::nullopt;
}

struct Entry {
  std::string key;
  std::string fields;  // All but the checksum.
  std::function<std::uint32_t()> crc;
};

std::string index_of(const std::vector<Entry>& entries, std::size_t shards, bool with_crcs) {
  constexpr field::Number kProducer = 1;
  constexpr unsigned kFixed32 = 5;
  std::map<std::string, std::string> table;
  table[""] = varint_field(field::bundle_header::kShards, shards) +
              bytes_field(field::bundle_header::kVersion, varint_field(kProducer, 1));
  for (const auto& [key, fields, crc] : entries) {
    std::string& value = table[key] = fields;
    append_varint(value, (field::bundle_entry::kCrc << 3) | kFixed32);
    append_number<std::uint32_t>(value, with_crcs ? mask_crc(crc()) : 0);
  }
  return write_sorted_table(table);
}

std::uint32_t crc_of(std::string_view bytes) {
  return extend_crc32c(0, std::as_bytes(std::span(bytes)));
}

class Bundle {
 public:
  Bundle(std::string index_path, std::size_t shards)
      : index_path_(std::move(index_path)), ends_(shards) {
    for (std::size_t i = 0; i < shards; ++i) {
      output_.files.push_back({data_file_name(index_path_, i, shards), {}});
    }
  }

  void add(const Tensor& tensor, std::size_t shard) {
    if (tensor.name.empty() || tensor.name.front() == '\0' || tensor.name == kObjectGraphKey) {
      throw misuse("a tensor cannot be named " + quote(tensor.name) + " in TensorFlow",
                   "give it another name, with " + option("rename") + ".");
    }
    const auto crc = std::make_shared<RunningCrc>(RunningCrc::Kind::crc32c, tensor.data);
    place(tensor.name, number_of(tensor.dtype).value_or(0), tensor.shape, shard,
          {0, tensor.data, tensor.name, crc}, [crc] { return crc->value(); });
  }

  // A string is its length, a checksum of that, and its text. Checksums see a length of 32 bits.
  void add_text(const std::string& key, const std::string& text) {
    std::string length;
    append_number<std::uint32_t>(length, text.size());
    std::string rest;
    append_number<std::uint32_t>(rest, mask_crc(crc_of(length)));
    rest += text;
    std::string stored;
    append_varint(stored, text.size());
    place(key, ElementType::kString, {}, 0, {0, own_bytes(stored + rest)},
          [crc = crc_of(length + rest)] { return crc; });
  }

  Output finish() {
    const std::size_t shards = ends_.size();
    const std::uint64_t size = index_of(entries_, shards, false).size();
    const auto make = [entries = std::move(entries_), shards] {
      return index_of(entries, shards, true);
    };
    output_.files.push_back({index_path_, {late_part(0, size, make)}});
    return std::move(output_);
  }

 private:
  void place(const std::string& key, std::uint64_t type, const Shape& shape, std::size_t shard,
             OutputFile::Part part, std::function<std::uint32_t()> crc) {
    using namespace field::bundle_entry;
    std::string dimensions;
    for (const std::uint64_t size : shape) {
      dimensions += bytes_field(field::shape::kDimensions, varint_field(field::shape::kSize, size));
    }
    part.offset = ends_[shard];
    const Checked end = checked_add(part.offset, part.data->size());
    if (!end) throw unsupported(index_path_, "would be larger than any file can be");
    ends_[shard] = *end;
    entries_.push_back({key,
                        varint_field(kType, type) + bytes_field(kShape, dimensions) +
                            varint_field(kShard, shard) + varint_field(kOffset, part.offset) +
                            varint_field(kSize, part.data->size()),
                        std::move(crc)});
    output_.files[shard].parts.push_back(std::move(part));
  }

  std::string index_path_;
  std::vector<std::uint64_t> ends_;
  std::vector<Entry> entries_;
  Output output_;
};

// The data files of an earlier checkpoint with the same prefix.
std::vector<std::string> data_files(const std::string& folder, const std::string& prefix) {
  std::vector<std::string> paths = files_in_output_folder(folder);
  std::erase_if(paths, [&](const std::string& path) {
    const auto numbered = NumberedName::parse(base_name(path));
    return !numbered || numbered->stem != prefix + ".data";
  });
  return paths;
}

}  // namespace

bool holds(DType dtype) { return number_of(dtype).has_value(); }

Output write_bundle(const Checkpoint& checkpoint, const Destination& destination,
                    const SaveOptions& options) {
  refuse_tied_once(options, "a TensorFlow checkpoint");
  const std::string prefix =
      destination.stem + (destination.extension == ".index" ? "" : destination.extension);
  std::vector<std::size_t> all(checkpoint.tensors.size());
  std::iota(all.begin(), all.end(), 0);
  const auto groups = deal_into_shards(checkpoint, all, options.max_shard_size);

  Bundle bundle(join_path(destination.folder, prefix + ".index"), groups.size());
  for (std::size_t shard = 0; shard < groups.size(); ++shard) {
    for (const std::size_t i : groups[shard]) bundle.add(checkpoint.tensors[i], shard);
  }
  const auto graph = object_graph_for(checkpoint.tensors);
  if (graph) bundle.add_text(kObjectGraphKey, *graph);
  Output output = bundle.finish();
  if (graph)
    output.notes.add("object_graph_made", "made an object graph from the names of the tensors.");
  output.find_old = [folder = destination.folder, prefix] { return data_files(folder, prefix); };
  note_lost_metadata(checkpoint, output);
  return output;
}

}  // namespace anyweights::tensorflow
