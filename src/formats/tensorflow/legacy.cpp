#include <map>

#include "core/errors.h"
#include "core/text.h"
#include "formats/tensorflow/checkpoint.h"
#include "formats/tensorflow/files.h"
#include "formats/tensorflow/schema.h"
#include "formats/tensorflow/slices.h"
#include "formats/tensorflow/tensors.h"

namespace anyweights::tensorflow {
namespace {

using protobuf::Message;

struct Shard {
  std::string name;
  SortedTable table;
};

// What one shard says of a variable: its type and shape, and which slices of it the shard has.
struct Listing {
  const Shard* shard;
  Message meta;
};

BytesPtr values_of(const std::string& name, const std::vector<Listing>& listings,
                   const ElementType& type, const Collector& collector) {
  const Shape whole = shape_of(listings.front().meta.child(field::slice_meta::kShape), collector);
  std::vector<Tile> tiles;
  for (const auto& [shard, meta] : listings) {
    if (meta.integer(field::slice_meta::kType) != type.number ||
        shape_of(meta.child(field::slice_meta::kShape), collector) != whole) {
      throw damaged(shard->name, "it gives the variable another type or shape than other shards");
    }
    for (const Message& extents : meta.children(field::slice_meta::kSlices)) {
      Slice slice(name, extents, whole, collector);
      const auto found = shard->table.find(slice.key);
      if (found == shard->table.end()) {
        throw damaged(shard->name, "a slice of the variable is missing");
      }
      const Message saved({shard->name, found->second}, collector.limits());
      slice.tile.data = stored_values(
          saved.child(field::saved_slices::kData).child(field::saved_slices::kValues), type);
      tiles.push_back(std::move(slice.tile));
    }
  }
  return join_slices(std::move(tiles), type.dtype, whole, collector.file());
}

}  // namespace

void read_legacy(const ModelFile& file, SortedTable table, Collector& collector) {
  std::vector<Shard> shards = {{file.name, std::move(table)}};
  const std::string own_name = base_name(file.member);
  if (const auto numbered = NumberedName::parse(own_name)) {
    for (std::uint64_t number = 0; number < numbered->count; ++number) {
      if (number == numbered->number) continue;
      const Source other =
          file.neighbour(NumberedName{numbered->stem, number, numbered->count}.text());
      shards.push_back({other.name, read_sorted_table(other, collector.limits())});
    }
  }

  Checkpoint& checkpoint = collector.checkpoint();
  std::map<std::string, std::vector<Listing>> variables;
  for (const Shard& shard : shards) {
    checkpoint.files.push_back(shard.name);
    const auto header = shard.table.find("");
    if (header == shard.table.end()) throw damaged(shard.name, "it has no list of variables");
    header->second->verify();
    const Message saved({shard.name, header->second}, collector.limits());
    for (const Message& meta :
         saved.child(field::saved_slices::kMeta).children(field::saved_slices::kTensors)) {
      variables[meta.text(field::slice_meta::kName)].push_back({&shard, meta});
    }
    // A block may hold nothing but strings, which no tensor covers.
    for (const auto& [key, value] : shard.table) checkpoint.members.push_back(value);
  }
  for (const auto& variable : variables) {
    const Message& meta = variable.second.front().meta;
    const ElementType type = ElementType::numbered(meta.integer(field::slice_meta::kType));
    collect(
        collector, variable.first, type, meta.child(field::slice_meta::kShape),
        [&](std::uint64_t) { return values_of(variable.first, variable.second, type, collector); });
  }
  checkpoint.layout = shards.size() > 1 ? "V1, " + counted(shards.size(), "shard") : "V1";
}

}  // namespace anyweights::tensorflow
