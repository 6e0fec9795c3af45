#include "formats/torch/dtensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights::torch {
namespace {

// Torch's distributed classes have moved between its modules.
bool is_of_class(const Value* node, std::string_view name) {
  const auto* record = as<Value::Record>(node);
  const std::string_view type = record != nullptr ? record->type() : "";
  return type.starts_with("torch.distributed.") && type.substr(type.rfind('.') + 1) == name;
}

// A class with slots has a pair of dicts as its state.
const Value* attribute_of(const Value* object, std::string_view name) {
  const auto* record = as<Value::Record>(object);
  if (record == nullptr) return nullptr;
  const Value* plain = member(record->state, name);
  return plain != nullptr ? plain : member(item(record->state, 1), name);
}

Error misplaced(const std::string& file) { return damaged(file, "it describes a DTensor wrongly"); }

std::vector<DTensor::Cut> cuts_in(const Value* spec, std::size_t rank, const std::string& file) {
  std::vector<DTensor::Cut> cuts;
  const auto placements = items_of(attribute_of(spec, "placements"));
  bool is_strided = false;
  for (std::size_t i = 0; i < placements.size(); ++i) {
    const Value* placement = placements[i];
    if (is_of_class(placement, "Replicate")) continue;
    const bool has_parts = is_of_class(placement, "_StridedShard");
    if (!has_parts && !is_of_class(placement, "Shard")) {
      const auto* record = as<Value::Record>(placement);
      throw unsupported(file,
                        "places it as " + quote(record != nullptr ? record->type() : "") +
                            ", which is not a shard",
                        "redistribute it before saving.");
    }
    const auto axis = count_of(attribute_of(placement, "dim"));
    const auto parts = has_parts ? count_of(attribute_of(placement, "split_factor")) : 1;
    if (!axis || *axis >= rank || !parts || *parts == 0) throw misplaced(file);
    cuts.push_back({i, *axis, *parts});
    is_strided |= has_parts;
  }
  // Strided shards are the other way to say in which order one axis is cut.
  Shape order;
  for (const Value* entry : items_of(is_strided ? nullptr : attribute_of(spec, "shard_order"))) {
    const auto* record = as<Value::Record>(entry);
    const auto axes = counts_of(item(record != nullptr ? record->arguments : nullptr, 1));
    if (!axes || order.size() + axes->size() > placements.size()) throw misplaced(file);
    order.insert(order.end(), axes->begin(), axes->end());
  }
  std::ranges::stable_sort(
      cuts, {}, [&](const DTensor::Cut& cut) { return std::ranges::find(order, cut.mesh_axis); });
  return cuts;
}

using Runs = std::vector<Range>;

std::uint64_t length_of(const Runs& runs) {
  std::uint64_t length = 0;
  for (const Range& run : runs) length += run.count;
  return length;
}

// As `torch.chunk` cuts, which leaves the last ones short or empty.
Runs chunk_of(const Runs& runs, std::uint64_t chunks, std::uint64_t index) {
  const std::uint64_t length = length_of(runs);
  std::uint64_t left = (length / chunks) + (length % chunks > 0 ? 1 : 0);
  if (left == 0 || index > length / left) return {};
  std::uint64_t skipped = index * left;
  Runs chunk;
  for (const Range& run : runs) {
    const std::uint64_t lead = std::min(skipped, run.count);
    const std::uint64_t taken = std::min(left, run.count - lead);
    if (taken > 0) chunk.push_back({run.start + lead, taken});
    skipped -= lead;
    left -= taken;
  }
  return chunk;
}

}  // namespace

bool is_dtensor(const Value& node) { return is_of_class(&node, "DTensor"); }

DTensor dtensor_in(const Value& node, const std::string& file) {
  constexpr std::size_t kMostMeshAxes = 16;
  const Value* size = item(node.as<Value::Record>()->arguments, 2);
  if (const auto* named = record_of(size, "torch.Size")) size = item(named->arguments, 0);
  const auto* local = as<Value::Array>(attribute_of(&node, "_local_tensor"));
  if (local == nullptr || local->tensor->quantization)
    throw unsupported(file, "has a share of it that is not a plain tensor");
  const Value* spec = attribute_of(&node, "_spec");
  const std::size_t mesh_axes = items_of(attribute_of(spec, "placements")).size();
  const bool is_small = items_of(size).size() <= Limits().rank && mesh_axes <= kMostMeshAxes;
  const auto shape = is_small ? counts_of(size) : std::nullopt;
  if (!shape || mesh_axes == 0 || !byte_count(local->tensor->dtype, *shape)) throw misplaced(file);
  if (info(local->tensor->dtype).block_elements != 1)
    throw unsupported(file, "has shares of it with several elements to a byte");

  DTensor share{*shape, *local->tensor, cuts_in(spec, shape->size(), file)};
  const Value* mesh = attribute_of(spec, "mesh");
  const Value* place = attribute_of(mesh, "_coordinate_on_dim");
  if (as<Value::None>(place) == nullptr) {
    if (items_of(place).size() == mesh_axes) share.place = counts_of(place);
    if (!share.place) throw misplaced(file);
  }
  share.rank = count_of(attribute_of(mesh, "_rank"));
  share.least_ranks = std::max(items_of(attribute_of(mesh, "_flatten_rank_map")).size(),
                               items_of(attribute_of(mesh, "_flatten_mesh_list")).size());
  return share;
}

std::vector<Tile> tiles_of(const DTensor& share, const Shape& mesh, const std::string& file) {
  constexpr std::uint64_t kMostTiles = 1024;
  std::vector<Runs> held;
  held.reserve(share.shape.size());
  for (const std::uint64_t size : share.shape) held.push_back({{0, size}});
  std::uint64_t count = 1;
  for (const auto& [mesh_axis, axis, parts] : share.cuts) {
    if (parts > kMostTiles / count) throw misplaced(file);
    count *= parts;
    Runs kept;
    for (std::uint64_t part = 0; part < parts; ++part) {
      const Runs own = chunk_of(chunk_of(held[axis], parts, part), mesh.at(mesh_axis),
                                share.place.value_or(Shape()).at(mesh_axis));
      kept.insert(kept.end(), own.begin(), own.end());
    }
    held[axis] = std::move(kept);
  }
  Shape expected(held.size());
  std::ranges::transform(held, expected.begin(), length_of);
  if (element_count(expected) == 0 && share.local.data->size() == 0) return {};
  if (expected != share.local.shape) {
    throw damaged(file,
                  fmt::format("its share should be {} of {}, but is {}", shape_text(expected),
                              shape_text(share.shape), shape_text(share.local.shape)),
                  "the files may be of different checkpoints, or some ranks may be missing.");
  }

  // Each box, as where it starts in the whole and as a part of the local tensor.
  std::vector<std::pair<Shape, Runs>> boxes(1);
  for (const Runs& runs : held) {
    std::vector<std::pair<Shape, Runs>> longer;
    for (const auto& box : boxes) {
      std::uint64_t at = 0;
      for (const Range& run : runs) {
        longer.push_back(box);
        longer.back().first.push_back(run.start);
        longer.back().second.push_back({std::exchange(at, at + run.count), run.count});
      }
    }
    boxes = std::move(longer);
  }
  std::vector<Tile> tiles;
  tiles.reserve(boxes.size());
  for (const auto& [start, ranges] : boxes) {
    const Tensor box = boxes.size() == 1 ? share.local : slice(share.local, ranges);
    tiles.push_back({start, box.shape, box.data});
  }
  return tiles;
}

}  // namespace anyweights::torch
