#include "formats/keras/keras.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "codecs/hdf5/hdf5.h"
#include "codecs/json.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/collector.h"
#include "formats/common/non_models.h"
#include "formats/keras/config.h"
#include "formats/keras/weights.h"

namespace anyweights::keras {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kMetadata = "metadata.json";
constexpr const char* kWeights = "model.weights.h5";
constexpr const char* kWeightsIndex = "model.weights.json";
constexpr std::string_view kIndexEnding = ".weights.json";
constexpr std::string_view kShardEnding = ".weights.h5";

// The signature may follow a block of anything, such as the header of a tar member. Only the blocks
// that h5py and MATLAB leave are taken to mean that the file as a whole is HDF5.
bool is_hdf5(const ModelFile& file) {
  const std::string& head = file.head;
  return (head.starts_with("\x89HDF") || head.starts_with("MATLAB 7.3") ||
          head.find_first_not_of('\0') == std::string::npos) &&
         hdf5::find_superblock(*file.bytes);
}

// "model_00002.weights.h5"
bool is_shard_name(std::string_view name) {
  constexpr std::size_t kDigits = 5;
  if (!name.ends_with(kShardEnding)) return false;
  name.remove_suffix(kShardEnding.size());
  const std::size_t last = name.find_last_not_of("0123456789");
  return last != std::string_view::npos && name[last] == '_' && name.size() == last + 1 + kDigits;
}

Checkpoint open_hdf5(const ModelFile& file, const OpenOptions& options) {
  Checkpoint checkpoint = read_weights(file, options);
  if (is_shard_name(file.name)) {
    checkpoint.notes.add("one_shard",
                         "this is one shard; its .weights.json opens as the whole model.");
  }
  return checkpoint;
}

bool is_index(const ModelFile& file) {
  return looks_like_json_object(file.head) &&
         (file.name.ends_with(kIndexEnding) ||
          (file.head.find("\"weight_map\"") != std::string::npos &&
           file.head.find(kShardEnding) != std::string::npos));
}

template <class T>
void append(std::vector<T>& to, std::vector<T>& from) {
  std::ranges::move(from, std::back_inserter(to));
}

// The groups that each shard should hold. A group names one shard, or a list of them.
std::map<std::string, std::vector<std::string>> groups_by_shard(const ModelFile& index,
                                                                const Limits& limits) {
  Arena arena(index.name, limits);
  std::map<std::string, std::vector<std::string>> groups;
  for (const auto& [group, shards] : entries_of(member(read_json(index, arena), "weight_map"))) {
    const std::string_view path = text_of(group).substr(text_of(group).starts_with('/') ? 1 : 0);
    for (const Value* shard : as<std::string>(shards) ? std::span(&shards, 1) : items_of(shards)) {
      groups[std::string(text_of(shard))].push_back(join_path(path, ""));
    }
  }
  if (groups.empty() || groups.contains("")) {
    throw damaged(index.name, "it has no weight_map from groups to the names of shards");
  }
  return groups;
}

Checkpoint open_index(const ModelFile& index, const OpenOptions& options) {
  if (!looks_like_json_object(index.head)) {
    throw misnamed(index, "a Keras model");
  }
  Checkpoint whole;
  whole.format = kKerasName;
  whole.files = {index.name};
  std::set<std::string> names;
  const auto shards = groups_by_shard(index, options.limits);
  for (const auto& [name, groups] : shards) {
    const Source source = index.neighbour(name);
    Checkpoint shard = read_weights(source, options);
    std::set<std::string> held;
    for (const Tensor& tensor : shard.tensors) {
      held.insert(parent_of(tensor.name));
      if (names.insert(tensor.name).second) continue;
      throw damaged(index.name, "two of its shards hold " + quote(tensor.name));
    }
    for (const std::string& extra : shard.extras) held.insert(parent_of(extra));
    for (const std::string& group : groups) {
      if (held.contains(group)) continue;
      report_fault(whole, options,
                   damaged(source.name, "it lacks " + quote(group) + ", which the index lists",
                           "the shards and the index may come from different saves."));
    }
    whole.files.push_back(source.name);
    append(whole.tensors, shard.tensors);
    append(whole.extras, shard.extras);
    append(whole.faults, shard.faults);
  }
  whole.layout = counted(shards.size(), "shard");
  return whole;
}

std::optional<std::string> weights_member(const Directory& directory) {
  for (const char* usual : {kWeights, kWeightsIndex}) {
    if (directory.contains(usual)) return usual;
  }
  std::vector<std::string> members = directory.list();
  std::erase_if(members, [](const std::string& name) { return !name.ends_with(kIndexEnding); });
  return members.size() == 1 ? std::optional(members.front()) : std::nullopt;
}

// Keras builds what the configuration says before it looks for weights, so that alone is a model.
bool is_model(const Directory& directory) {
  const auto weights = weights_member(directory);
  if (!directory.contains(kConfig)) return weights && weights->ends_with(kIndexEnding);
  return weights || extension_of(directory.name()) == ".keras";
}

void add_metadata(const Source& json, const Limits& limits, Metadata& metadata) {
  Arena arena(json.name, limits);
  for (const auto& [key, value] : entries_of(read_json(json, arena))) {
    if (const auto* text = as<std::string>(value)) {
      metadata.entries.push_back({std::string(text_of(key)), *text});
    }
  }
}

void add_description(const Directory& directory, const OpenOptions& options, Checkpoint& model) {
  // Their text goes into the metadata, and from there into whatever is written.
  for (const char* member : {kMetadata, kConfig}) {
    if (directory.contains(member) &&
        directory.links_away(member, weights_member(directory).value_or(""))) {
      throw unsupported(join_path(directory.name(), member), "is a link out of the model's folder",
                        "if you trust it, put a copy of the file in the place of the link.");
    }
  }
  if (directory.contains(kMetadata)) {
    add_metadata(directory.open(kMetadata), options.limits, model.metadata);
  }
  if (!directory.contains(kConfig)) return;
  const Source config = directory.open(kConfig);
  read_config(config, options, model);
  if (config.bytes->size() > options.limits.header_bytes) return;
  std::string text = as_utf8(read_string(*config.bytes, 0, config.bytes->size()));
  if (text.find("\"QuantizedDTypePolicy\"") != std::string::npos) {
    model.notes.add(
        "not_dequantized",
        "Keras quantized some layers. Their integers and scales are separate tensors, which " +
            option("dequantize") + " leaves as they are.");
  }
  model.metadata.entries.push_back({std::string(kModelConfig), std::move(text)});
}

Checkpoint open_model(const Directory& directory, const OpenOptions& options) {
  Checkpoint description;
  add_description(directory, options, description);
  const auto member = weights_member(directory);
  if (!member) throw damaged(directory.name(), "it has no " + quote(kWeights));

  const ModelFile file = ModelFile::in(directory, *member);
  Checkpoint model = *member == kWeights ? read_weights(file, options) : open_index(file, options);
  model.format = kKerasName;
  model.graph = std::move(description.graph);
  model.notes.append(description.notes);
  append(model.metadata.entries, description.metadata.entries);
  drop_repeated_keys(model.metadata);
  for (const std::string& name : directory.list()) {
    if (name.starts_with("assets/")) model.extras.push_back(as_utf8(name));
  }
  return model;
}

}  // namespace

Format format() {
  return {
      .info = {kKerasName, "Keras 1 to 3: .keras, HDF5 or sharded weights", {".keras", ".h5"}},
      .probe_file = is_index,
      .read_file = open_index,
      .probe_directory = is_model,
      .read_directory = open_model,
      .patch = patch_hooks(),
  };
}

Format hdf5_format() {
  return {
      .info = {kHdf5Name, "the numeric datasets of any HDF5 file", {".h5", ".hdf5"}},
      .probe_file = is_hdf5,
      .read_file = open_hdf5,
      .patch = patch_hooks(),
  };
}

}  // namespace anyweights::keras
