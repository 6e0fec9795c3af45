#include "formats/dcp/safetensors_shards.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "codecs/json.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"
#include "formats/common/rank_files.h"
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

void require_whole_set(const Directory& directory, std::span<const std::string> shards,
                       const OpenOptions& options) {
  RankFiles ranks;
  for (const std::string& shard : shards) {
    const std::string name = base_name(shard);
    const auto number = parse_whole<std::uint32_t>(name.substr(6, name.find('-', 6) - 6));
    if (number.value_or(0) > 0) ranks.try_emplace(number.value_or(0) - 1, shard);
  }
  if (ranks.empty()) return;
  const std::uint64_t count = ranks.rbegin()->first + 1;
  require_every_rank(directory, ranks, count);

  // If the last ranks are missing, only the model's config shows that the tensors are too small.
  const std::string config = parent_of(shards.front()) + "config.json";
  if (!directory.contains(config)) return;
  const Json settings(directory.open(config), options.limits);
  const Json text = settings["text_config"] ? settings["text_config"] : settings;
  const Shape wanted = {text["vocab_size"].count().value_or(0),
                        text["hidden_size"].count().value_or(0)};
  Shape found;
  for (const std::string& shard : shards) {
    for (const auto& [name, piece] : read_pieces(directory.open(shard), options)) {
      if (!name.ends_with("model.embed_tokens.weight") || piece.start.size() != 2) continue;
      found.resize(2);
      for (std::size_t axis = 0; axis < 2; ++axis)
        found[axis] = std::max(found[axis], piece.start[axis] + piece.tensor.shape[axis]);
    }
  }
  if (found.empty() || (found[0] >= wanted[0] && found[1] >= wanted[1])) return;
  throw damaged(directory.name(),
                fmt::format("its embedding is {}, and its config.json says {}", shape_text(found),
                            shape_text(wanted)),
                {"ranks_missing",
                 fmt::format("the shards of rank {}, or of later ones, are missing.", count)});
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
