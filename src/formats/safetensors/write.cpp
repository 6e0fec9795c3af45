#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "codecs/json_writer.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/safetensors/aliases.h"
#include "formats/safetensors/safetensors.h"
#include "formats/shards.h"

namespace anyweights::safetensors {
namespace {

// Wider types first, so that every tensor is aligned; then by name.
std::vector<std::size_t> file_order(std::span<const Tensor* const> tensors) {
  std::vector<int> ranks;
  ranks.reserve(tensors.size());
  for (const Tensor* tensor : tensors) ranks.push_back(rank_of(tensor->dtype).value_or(0));
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::pair<int, std::string_view>(-ranks[i], tensors[i]->name);
  });
  return order;
}

void write_metadata(JsonWriter& json, const Metadata& metadata) {
  if (!metadata.declared && metadata.entries.empty()) return;
  json.key(kMetadataKey).begin_object();
  for (const auto& [key, text, typed] : metadata.entries) {
    if (!is_utf8(key) || !is_utf8(text))
      throw misuse("the metadata " + quote(key) + " is not UTF-8");
    json.key(key).text(text);
  }
  json.end_object();
}

std::string frame_header(const std::string& path, std::string json) {
  json.append(-json.size() % kLengthBytes, ' ');
  const std::uint64_t size = json.size();
  if (size > Limits{}.header_bytes) {
    throw breaking("header too large",
                   unsupported(path,
                               "would have a header of " + human_bytes(size) +
                                   ", and safetensors allows " + human_bytes(Limits{}.header_bytes),
                               "split it with --max-shard-size."));
  }
  return json.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
}

}  // namespace

OutputFile lay_out_file(std::string path, std::span<const Tensor* const> tensors,
                        const Metadata& metadata) {
  OutputFile file{std::move(path), std::vector<OutputFile::Part>(tensors.size())};
  JsonWriter json(JsonWriter::Style::compact);
  write_metadata(json.begin_object(), metadata);
  std::uint64_t begin = 0;
  for (const std::size_t i : file_order(tensors)) {
    const Tensor& tensor = *tensors[i];
    if (tensor.name == kMetadataKey) {
      throw misuse("a tensor cannot be named " + quote(kMetadataKey) + " in safetensors",
                   "give it another name, with --rename.");
    }
    const Checked end = checked_add(begin, tensor.data->size());
    if (!end) throw unsupported(file.path, "would be larger than any file can be");
    json.key(tensor.name).begin_object();
    json.key("dtype").text(info(tensor.dtype).name);
    json.key("shape").integers(tensor.shape);
    json.key("data_offsets").begin_array().integer(begin).integer(*end).end_array();
    json.end_object();
    file.parts[i] = {begin, tensor.data, tensor.name};
    begin = *end;
  }
  BytesPtr header = own_bytes(frame_header(file.path, json.end_object().take()));
  for (OutputFile::Part& part : file.parts) part.offset += header->size();
  // Written last, so that a temporary file that outlives a crash is not a model full of zeros.
  file.parts.push_back({0, std::move(header)});
  return file;
}

Output write(const Checkpoint& checkpoint, const Destination& destination,
             const SaveOptions& options) {
  const std::vector<Tensor>& all = checkpoint.tensors;
  const std::vector<std::size_t> ties = find_ties(all);
  std::vector<std::size_t> stored;
  std::unordered_map<std::size_t, Aliases> aliases_of;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (ties[i] == i || options.tied == Tied::copy) {
      stored.push_back(i);
    } else {
      aliases_of[ties[i]].emplace_back(all[i].name, all[ties[i]].name);
    }
  }

  const auto write_shard = [&](std::string path, std::span<const std::size_t> indices) {
    std::vector<const Tensor*> tensors;
    Aliases aliases;
    for (const std::size_t i : indices) {
      tensors.push_back(&all[i]);
      if (const auto found = aliases_of.find(i); found != aliases_of.end()) {
        aliases.insert(aliases.end(), found->second.begin(), found->second.end());
      }
    }
    Metadata metadata = checkpoint.metadata;
    metadata.erase(kAliasesKey);
    if (!aliases.empty()) metadata.set(kAliasesKey, encode_aliases(aliases));
    return lay_out_file(std::move(path), tensors, metadata);
  };
  return write_shards(checkpoint, stored, destination, options.max_shard_size, write_shard);
}

}  // namespace anyweights::safetensors
