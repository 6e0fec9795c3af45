#include "formats/common/shards.h"

#include <algorithm>
#include <map>

#include "anyweights/json_writer.h"
#include "io/file_system.h"

namespace anyweights {
namespace {

using Groups = std::vector<std::vector<std::size_t>>;

std::string index_text(const Checkpoint& checkpoint, const Groups& groups, const Output& output) {
  std::map<std::string_view, std::string> weight_map;
  std::uint64_t total_size = 0;
  for (std::size_t shard = 0; shard < groups.size(); ++shard) {
    for (const std::size_t index : groups[shard]) {
      weight_map[checkpoint.tensors[index].name] = base_name(output.files[shard].path);
      total_size += checkpoint.tensors[index].data->size();
    }
  }
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object();
  json.key("metadata").begin_object().key("total_size").integer(total_size).end_object();
  json.key("weight_map").begin_object();
  for (const auto& [name, file] : weight_map) json.key(name).text(file);
  return json.end_object().end_object().take() + '\n';
}

}  // namespace

Groups deal_into_shards(const Checkpoint& checkpoint, std::span<const std::size_t> stored,
                        std::uint64_t max_shard_size) {
  Groups groups(1);
  std::uint64_t filled = 0;
  for (const std::size_t index : stored) {
    const std::uint64_t size = checkpoint.tensors[index].data->size();
    if (max_shard_size != 0 && filled > 0 && size > 0 && filled + size > max_shard_size) {
      groups.emplace_back();
      filled = 0;
    }
    groups.back().push_back(index);
    filled += size;
  }
  return groups;
}

std::vector<std::string> files_under_stem(const Destination& destination) {
  std::vector<std::string> paths;
  const std::string single = destination.stem + destination.extension;
  for (const std::string& path : files_in_output_folder(destination.folder)) {
    const std::string name = base_name(path);
    const auto shard = ShardName::parse(name);
    if (name == single || name == single + std::string(kIndexSuffix)) {
      paths.insert(paths.begin(), path);
    } else if (shard && shard->stem == destination.stem &&
               shard->extension == destination.extension) {
      paths.push_back(path);
    }
  }
  return paths;
}

// Loaders prefer a single file to an index, so an old one left in place would win over new shards.
void own_the_stem(const Destination& destination, Output& output) {
  if (destination.owns_stem)
    output.find_old = [destination] { return files_under_stem(destination); };
}

Output write_shards(const Checkpoint& checkpoint, const Groups& groups,
                    const Destination& destination, const WriteShard& write_shard) {
  const std::string single =
      join_path(destination.folder, destination.stem + destination.extension);
  Output output;
  if (groups.size() == 1) {
    output.files.push_back(write_shard(single, groups.front()));
  } else {
    ShardName name{destination.stem, 0, groups.size(), destination.extension};
    for (const auto& group : groups) {
      ++name.number;
      output.files.push_back(write_shard(join_path(destination.folder, name.text()), group));
    }
    const BytesPtr index = own_bytes(index_text(checkpoint, groups, output));
    output.files.push_back({single + std::string(kIndexSuffix), {{0, index}}});
  }
  own_the_stem(destination, output);
  return output;
}

}  // namespace anyweights
