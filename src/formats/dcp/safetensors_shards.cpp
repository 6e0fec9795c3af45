#include "formats/dcp/safetensors_shards.h"

#include <re2/re2.h>

#include <algorithm>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/dcp/chunks.h"
#include "formats/dcp/dcp.h"

namespace anyweights::dcp {
namespace {

// Nothing records the whole shape, so it is taken to end where the farthest piece does.
Tensor tensor_of(const std::vector<Piece>& pieces, const std::string& file) {
  Tensor whole = pieces.front().tensor;
  std::vector<Tile> tiles;
  for (const auto& [start, tensor] : pieces) {
    if (tensor.dtype != whole.dtype || tensor.shape.size() != whole.shape.size()) {
      throw damaged(file, "the chunks of " + quote(whole.name) + " differ in dtype or rank");
    }
    for (std::size_t axis = 0; axis < start.size(); ++axis) {
      const Checked end = checked_add(start[axis], tensor.shape[axis]);
      if (!end) throw damaged(file, "a chunk of " + quote(whole.name) + " starts too far out");
      whole.shape[axis] = std::max(whole.shape[axis], *end);
    }
    if (tensor.data->size() > 0) tiles.push_back({start, tensor.shape, tensor.data});
  }
  whole.data = put_together(std::move(tiles), whole.dtype, whole.shape, file);
  return whole;
}

}  // namespace

bool is_safetensors_shard(const std::string& member) {
  static const RE2 pattern(R"(shard-\d{5,}-model-\d{5,}-of-\d{5,}\.safetensors)");
  return member.ends_with(".safetensors") && RE2::FullMatch(base_name(member), pattern);
}

Checkpoint read_safetensors_shards(const Directory& directory, std::span<const std::string> shards,
                                   const OpenOptions& options) {
  Checkpoint checkpoint;
  std::map<std::string, std::vector<Piece>> pieces;
  directory.expect(shards);
  for (const std::string& shard : shards) {
    const Source source = directory.open(shard);
    checkpoint.files.push_back(source.name);
    for (auto& [name, piece] : read_pieces(source, options)) {
      pieces[name].push_back(std::move(piece));
    }
  }
  for (const auto& entry : pieces) {
    checkpoint.tensors.push_back(tensor_of(entry.second, directory.name()));
  }
  checkpoint.format = kName;
  checkpoint.layout = counted(shards.size(), "safetensors file");
  checkpoint.metadata.set("format", "pt");
  checkpoint.notes.add("shape_unknown", "these files do not record whole shapes. If any after " +
                                            quote(base_name(shards.back())) +
                                            " are missing, the tensors come out too small.");
  return checkpoint;
}

}  // namespace anyweights::dcp
