#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "formats/common/writing.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/metadata.h"
#include "formats/gguf/types.h"

namespace anyweights::gguf {
namespace {

// What ggml reads.
constexpr std::size_t kLongestName = 63;
constexpr std::size_t kLargestRank = 4;
constexpr std::size_t kMostParts = 65535;

// Larger than any page, so that no file can make us hold much padding.
constexpr std::uint64_t kLargestAlignment = 1 << 22;

class Header {
 public:
  Header(std::uint64_t tensors, std::span<const Metadata::Entry* const> entries) : out_(kMagic) {
    number(kVersion);
    number(tensors);
    number(std::uint64_t{entries.size()});
    for (const Metadata::Entry* entry : entries) {
      text(entry->key);
      if (entry->typed) {
        value(*entry->typed);
      } else {
        number(kTextId);
        text(entry->text);
      }
    }
  }

  void list_tensor(const Tensor& tensor, std::uint64_t offset) {
    text(tensor.name);
    number(static_cast<std::uint32_t>(tensor.shape.size()));
    for (std::size_t i = tensor.shape.size(); i-- > 0;) number(tensor.shape[i]);
    number(id_of(tensor.dtype).value_or(0));
    number(offset);
  }

  std::string take(std::uint64_t alignment) {
    out_.append(-out_.size() % alignment, '\0');
    return std::move(out_);
  }

 private:
  template <class T>
  void number(T value, std::size_t size = sizeof(T)) {
    out_.append(reinterpret_cast<const char*>(&value), size);
  }

  void text(std::string_view value) {
    number(std::uint64_t{value.size()});
    out_ += value;
  }

  void value(const TypedValue& value) {
    if (value.is_list) number(kListId);
    contents(value);
  }

  void contents(const TypedValue& value) {
    std::visit([&](const auto& values) { items(value, values); }, value.items);
  }

  template <class T>
  void items(const TypedValue& value, const std::vector<T>& values) {
    std::optional<std::uint32_t> type_id = std::is_same_v<T, TypedValue> ? kListId : kTextId;
    if constexpr (std::is_arithmetic_v<T>) {
      const bool floating = info(value.dtype).kind == DTypeInfo::Kind::floating;
      type_id =
          floating == std::is_same_v<T, double> ? id_of(value.dtype, kValueTypes) : std::nullopt;
    }
    if (!type_id || (!value.is_list && values.size() != 1)) {
      throw misuse("a value of the metadata does not fit its type");
    }
    number(*type_id);
    if (value.is_list) number(std::uint64_t{values.size()});
    for (const T& item : values) {
      if constexpr (std::is_same_v<T, TypedValue>) {
        contents({item.dtype, true, item.items});
      } else if constexpr (std::is_same_v<T, std::string>) {
        text(item);
      } else if (value.dtype == DType::F32) {
        number(static_cast<float>(item));
      } else {
        number(item, info(value.dtype).block_bytes);
      }
    }
  }

  std::string out_;
};

void check(const Tensor& tensor) {
  const std::string subject = "tensor " + quote(tensor.name);
  if (tensor.name.size() > kLongestName) {
    throw unsupported(subject,
                      fmt::format("has a name of over {} bytes, which ggml refuses", kLongestName),
                      "shorten it with " + option("root") + " or " + option("rename") + ".");
  }
  if (tensor.shape.size() > kLargestRank) {
    throw unsupported(subject,
                      fmt::format("has over {} dimensions, which ggml refuses", kLargestRank),
                      "leave it out with " + option("exclude") + ", or write safetensors.");
  }
  if (!has_whole_rows(tensor.dtype, tensor.shape)) {
    throw misuse(
        fmt::format("the rows of {} are not whole blocks of {}", subject, info(tensor.dtype).name));
  }
}

// Other parts of a split model have no metadata to say so, and then the usual alignment holds.
std::optional<std::uint64_t> own_alignment(const Metadata& metadata) {
  const auto alignment = find_count(metadata, kAlignmentKey);
  const bool usable = alignment && std::has_single_bit(*alignment) &&
                      *alignment <= kLargestAlignment &&
                      find_typed(metadata, kAlignmentKey)->dtype == DType::U32;
  return usable ? alignment : std::nullopt;
}

std::vector<const Metadata::Entry*> entries_to_keep(const Metadata& metadata) {
  std::vector<const Metadata::Entry*> entries;
  for (const Metadata::Entry& entry : metadata.entries) {
    const std::string& key = entry.key;
    if (key.empty()) throw misuse("GGUF cannot hold metadata with an empty key");
    if (key == kSplitNumberKey || key == kSplitCountKey || key == kSplitTensorsKey) continue;
    if (key != kAlignmentKey || own_alignment(metadata)) entries.push_back(&entry);
  }
  return entries;
}

OutputFile lay_out_file(std::string path, const Checkpoint& checkpoint,
                        std::span<const std::size_t> indices, bool is_first,
                        const Metadata& split) {
  std::vector<const Metadata::Entry*> entries;
  if (is_first) entries = entries_to_keep(checkpoint.metadata);
  for (const Metadata::Entry& entry : split.entries) entries.push_back(&entry);
  const std::uint64_t alignment =
      is_first ? own_alignment(checkpoint.metadata).value_or(kUsualAlignment) : kUsualAlignment;
  const BytesPtr zeros = own_bytes(std::string(alignment, '\0'));

  OutputFile file{std::move(path), {}};
  Header header(indices.size(), entries);
  std::uint64_t offset = 0;
  for (const std::size_t index : indices) {
    const Tensor& tensor = checkpoint.tensors[index];
    const std::uint64_t size = tensor.data->size();
    const std::uint64_t padding = -size % alignment;
    const Checked end = checked_add(checked_add(offset, size), padding);
    if (!end) throw unsupported(file.path, "would be larger than any file can be");
    header.list_tensor(tensor, offset);
    file.parts.push_back({offset, tensor.data, tensor.name});
    if (padding > 0) file.parts.push_back({offset + size, subrange(zeros, 0, padding)});
    offset = *end;
  }
  BytesPtr start = own_bytes(header.take(alignment));
  for (OutputFile::Part& part : file.parts) part.offset += start->size();
  // Written last, so that a temporary file that outlives a crash is not a model full of zeros.
  file.parts.push_back({0, std::move(start)});
  return file;
}

}  // namespace

std::string encode_metadata(const Metadata& metadata) {
  std::vector<const Metadata::Entry*> entries;
  entries.reserve(metadata.entries.size());
  for (const Metadata::Entry& entry : metadata.entries) entries.push_back(&entry);
  return Header(0, entries).take(1).substr(kMagic.size() + sizeof kVersion + sizeof(std::uint64_t));
}

Output write(const Checkpoint& checkpoint, const Destination& destination,
             const SaveOptions& options) {
  refuse_tied_once(options, "GGUF");
  if (options.checksum) {
    throw misuse("GGUF has no place for checksums",
                 "leave out " + option("checksum") + ", or write safetensors.");
  }
  std::ranges::for_each(checkpoint.tensors, check);
  std::vector<std::size_t> all(checkpoint.tensors.size());
  std::iota(all.begin(), all.end(), 0);
  const auto groups = deal_into_shards(checkpoint, all, options.max_shard_size);
  if (groups.size() > kMostParts) {
    throw misuse("GGUF cannot have " + counted(groups.size(), "part"),
                 "raise " + option("max-shard-size") + ".");
  }

  Output output;
  // The first part is the one that readers open, so it is published last.
  for (std::size_t i = groups.size(); i-- > 0;) {
    std::string name = destination.stem + destination.extension;
    Metadata split;
    if (groups.size() > 1) {
      name = ShardName{destination.stem, i + 1, groups.size(), destination.extension}.text();
      split.entries = {number_entry(kSplitNumberKey, DType::U16, static_cast<double>(i)),
                       number_entry(kSplitCountKey, DType::U16, static_cast<double>(groups.size())),
                       number_entry(kSplitTensorsKey, DType::I32, static_cast<double>(all.size()))};
    }
    output.files.push_back(
        lay_out_file(join_path(destination.folder, name), checkpoint, groups[i], i == 0, split));
  }
  output.is_reversed = true;
  own_the_stem(destination, output);
  return output;
}

}  // namespace anyweights::gguf
