#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "anyweights/json_writer.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/shards.h"
#include "formats/common/state.h"
#include "formats/safetensors/aliases.h"
#include "formats/safetensors/checksums.h"
#include "formats/safetensors/safetensors.h"
#include "formats/safetensors/state.h"
#include "io/checksum.h"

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

// The header has the same size whatever the checksums are, so the data need not wait for them.
OutputFile::Part header_with_checksums(OutputFile& file, std::span<const Tensor* const> tensors,
                                       std::span<const std::size_t> order,
                                       const Metadata& metadata) {
  std::vector<Tensor> listed;
  std::vector<std::shared_ptr<RunningCrc>> running;
  for (const std::size_t i : order) {
    listed.push_back(*tensors[i]);
    file.parts[i].crc = std::make_shared<RunningCrc>(RunningCrc::Kind::crc32c, tensors[i]->data);
    running.push_back(file.parts[i].crc);
  }
  const auto header = [listed, metadata, path = file.path](const std::vector<std::uint32_t>& crcs) {
    Metadata full = metadata;
    full.set(kChecksumsKey, encode_checksums(listed, crcs));
    std::vector<const Tensor*> pointers;
    pointers.reserve(listed.size());
    for (const Tensor& tensor : listed) pointers.push_back(&tensor);
    return header_for(path, pointers, full);
  };
  return late_part(0, header(std::vector<std::uint32_t>(listed.size())).size(), [header, running] {
    std::vector<std::uint32_t> crcs;
    crcs.reserve(running.size());
    for (const auto& crc : running) crcs.push_back(crc->value());
    return header(crcs);
  });
}

}  // namespace

std::string header_for(const std::string& path, std::span<const Tensor* const> tensors,
                       const Metadata& metadata, std::uint64_t step, std::uint64_t phase) {
  JsonWriter json(JsonWriter::Style::compact);
  write_metadata(json.begin_object(), metadata);
  std::uint64_t begin = 0;
  for (const Tensor* tensor : tensors) {
    if (tensor->name == kMetadataKey) {
      throw misuse("a tensor cannot be named " + quote(kMetadataKey) + " in safetensors",
                   "give it another name, with " + option("rename") + ".");
    }
    const Checked end = checked_add(begin, tensor->data->size());
    if (!end) throw unsupported(path, "would be larger than any file can be");
    json.key(tensor->name).begin_object();
    json.key("dtype").text(info(tensor->dtype).name);
    json.key("shape").integers(tensor->shape);
    json.key("data_offsets").begin_array().integer(begin).integer(*end).end_array();
    json.end_object();
    begin = *end;
  }
  std::string text = json.end_object().take();
  text.append((phase - kLengthBytes - text.size()) % step, ' ');
  const std::uint64_t size = text.size();
  if (size > Limits{}.header_bytes) {
    throw with_rule(
        "header too large",
        unsupported(path,
                    "would have a header of " + human_bytes(size) + ", and safetensors allows " +
                        human_bytes(Limits{}.header_bytes),
                    "split it with " + option("max-shard-size") + "."));
  }
  return text.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
}

OutputFile lay_out_file(std::string path, std::span<const Tensor* const> tensors,
                        const Metadata& metadata, bool checksum) {
  OutputFile file{std::move(path), std::vector<OutputFile::Part>(tensors.size())};
  const std::vector<std::size_t> order = file_order(tensors);
  std::vector<const Tensor*> ordered;
  ordered.reserve(order.size());
  for (const std::size_t i : order) ordered.push_back(tensors[i]);
  OutputFile::Part header =
      checksum ? header_with_checksums(file, tensors, order, metadata)
               : OutputFile::Part{0, own_bytes(header_for(file.path, ordered, metadata))};
  std::uint64_t offset = header.data->size();
  for (const std::size_t i : order) {
    file.parts[i] = {offset, tensors[i]->data, tensors[i]->name, file.parts[i].crc};
    offset += tensors[i]->data->size();
  }
  // Written last, so that a temporary file that outlives a crash is not a model full of zeros.
  file.parts.push_back(std::move(header));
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

  Notes notes;
  std::optional<Metadata> state;
  if (checkpoint.state && !is_flat(*checkpoint.state)) {
    state = encode_state(checkpoint);
    if (!state) notes.add(note_on_lost_state(checkpoint, "the rest is too large for a header"));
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
    if (const std::optional<Metadata> first_only = std::exchange(state, std::nullopt)) {
      for (const Metadata::Entry& entry : first_only->entries) metadata.set(entry);
    }
    if (!aliases.empty()) metadata.set(kAliasesKey, encode_aliases(aliases));
    return lay_out_file(std::move(path), tensors, metadata, options.checksum);
  };
  Output output =
      write_shards(checkpoint, deal_into_shards(checkpoint, stored, options.max_shard_size),
                   destination, write_shard);
  output.notes = std::move(notes);
  return output;
}

}  // namespace anyweights::safetensors
