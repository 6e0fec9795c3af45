#include "formats/jax/zarr.h"

#include <fmt/format.h>

#include <algorithm>

#include "codecs/json.h"
#include "core/checked.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/common/collector.h"
#include "formats/jax/jax.h"
#include "formats/python_objects/element_type.h"
#include "formats/torch/storages.h"
#include "io/checksum.h"
#include "io/cursor.h"
#include "io/zstd.h"
#include "views/assembled.h"
#include "views/elementwise.h"
#include "views/strided.h"

namespace anyweights::jax {
namespace {

// Calls `visit` with the index of each cell of a grid, in row-major order.
template <class Visit>
void for_each_cell(const Shape& grid, const Visit& visit) {
  if (element_count(grid) == 0) return;
  for (Shape index(grid.size());;) {
    visit(index);
    std::size_t axis = grid.size();
    for (; axis > 0 && ++index[axis - 1] == grid[axis - 1]; --axis) index[axis - 1] = 0;
    if (axis == 0) return;
  }
}

class ZarrReader {
 public:
  ZarrReader(const ZarrSource& source, Arena& arena)
      : source_(source), file_(source.description.name), arena_(arena) {}

  ZarrArray read() {
    try {
      const Json json(source_.description, arena_.limits());
      tensor_.shape = shape_in(json["shape"]);
      json["zarr_format"].count() == 2U ? describe_2(json) : describe_3(json);
      gather_chunks();
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::corrupt && error.kind() != Error::Kind::unsupported) throw;
      return {torch::absent_tensor(tensor_.dtype, tensor_.shape, error)};
    }
    return {tensor_, filled_bytes_ > 0};
  }

 private:
  Error misdescribed() const { return damaged(file_, "it describes an array wrongly"); }

  Error not_read(std::string_view what, const Json& value) const {
    return unsupported(file_, fmt::format("gives it the unsupported {} {}", what,
                                          quote(value.text().value_or(value.to_json()))));
  }

  Shape shape_in(const Json& list) const {
    const std::vector<Json> items = list.items();
    check_rank_limit(file_, items.size(), arena_.limits());
    Shape shape(items.size());
    std::ranges::transform(items, shape.begin(), [](const Json& size) {
      return size.count().value_or(~std::uint64_t{0});
    });
    if (!list.is_list() || !byte_count(DType::C128, shape)) throw misdescribed();
    return shape;
  }

  Shape chunk_shape_in(const Json& list) const {
    Shape shape = shape_in(list);
    if (shape.size() != tensor_.shape.size() || element_count(shape) == 0) throw misdescribed();
    return shape;
  }

  void take_fill(const Json& fill) {
    const std::vector<Json> parts = fill.is_list() ? fill.items() : std::vector{fill};
    fills_with_zero_ = std::ranges::all_of(
        parts, [](const Json& part) { return part.number() == 0.0 || part.flag() == false; });
  }

  void describe_2(const Json& json) {
    const std::string_view type = json["dtype"].text().value_or("");
    const auto coded = python::described_type(arena_.make(std::string(type)));
    tensor_.dtype = coded && coded->dtype != DType::UNKNOWN ? coded->dtype : dtype_named(type);
    if (tensor_.dtype == DType::UNKNOWN) throw not_read("dtype", json["dtype"]);
    is_big_endian_ = type.starts_with('>');
    outer_ = inner_ = chunk_shape_in(json["chunks"]);
    if (json["order"].text() != "C") throw not_read("order", json["order"]);
    if (!json["filters"].items().empty()) throw not_read("filters", json["filters"]);
    is_compressed_ = static_cast<bool>(json["compressor"]);
    if (is_compressed_ && json["compressor"]["id"].text() != "zstd")
      throw not_read("compressor", json["compressor"]["id"]);
    separator_ = json["dimension_separator"].text().value_or(".");
    take_fill(json["fill_value"] ? json["fill_value"] : Json::parse("0"));
  }

  void describe_3(const Json& json) {
    if (json["zarr_format"].count() != 3U) throw not_read("Zarr version", json["zarr_format"]);
    tensor_.dtype = dtype_named(json["data_type"].text().value_or(""));
    if (tensor_.dtype == DType::UNKNOWN) throw not_read("dtype", json["data_type"]);
    if (json["chunk_grid"]["name"].text() != "regular") throw not_read("grid", json["chunk_grid"]);
    if (!json["storage_transformers"].items().empty())
      throw not_read("transformers", json["storage_transformers"]);
    outer_ = inner_ = chunk_shape_in(json["chunk_grid"]["configuration"]["chunk_shape"]);
    const Json keys = json["chunk_key_encoding"];
    if (keys["name"].text() != "default") throw not_read("keys", keys["name"]);
    separator_ = keys["configuration"]["separator"].text().value_or("/");
    key_start_ = "c";
    take_fill(json["fill_value"]);

    std::vector<Json> codecs = json["codecs"].items();
    if (codecs.size() == 1 && codecs.front()["name"].text() == "sharding_indexed") {
      const Json sharding = codecs.front()["configuration"];
      describe_shards(sharding);
      codecs = sharding["codecs"].items();
    }
    if (codecs.empty()) throw misdescribed();
    for (std::size_t i = 0; i < codecs.size(); ++i) {
      if (i > 1 || codecs[i]["name"].text() != (i == 0 ? "bytes" : "zstd"))
        throw not_read("codec", codecs[i]["name"]);
    }
    is_big_endian_ = codecs.front()["configuration"]["endian"].text() == "big";
    is_compressed_ = codecs.size() == 2;
    has_checksums_ = codecs.back()["configuration"]["checksum"].flag().value_or(false);
  }

  void describe_shards(const Json& sharding) {
    is_sharded_ = true;
    inner_ = chunk_shape_in(sharding["chunk_shape"]);
    for (std::size_t axis = 0; axis < inner_.size(); ++axis) {
      if (outer_[axis] % inner_[axis] != 0) throw misdescribed();
    }
    const std::vector<Json> codecs = sharding["index_codecs"].items();
    if (codecs.size() != 2 || codecs[0]["configuration"]["endian"].text() != "little" ||
        codecs[1]["name"].text() != "crc32c" ||
        sharding["index_location"].text().value_or("end") != "end")
      throw not_read("index", sharding["index_codecs"]);
  }

  Shape grid_of(const Shape& whole, const Shape& cell) {
    constexpr std::uint64_t kObjectsInAChunk = 8;
    Shape grid(whole.size());
    std::ranges::transform(whole, cell, grid.begin(),
                           [](auto size, auto step) { return (size + step - 1) / step; });
    arena_.charge(std::min(element_count(grid).value_or(0), arena_.limits().objects) *
                  (kObjectsInAChunk + (grid.size() / 4)));
    return grid;
  }

  void gather_chunks() {
    for_each_cell(grid_of(tensor_.shape, outer_), [&](const Shape& index) {
      std::string key = key_start_;
      for (const std::uint64_t at : index)
        key += (key.empty() ? "" : separator_) + std::to_string(at);
      if (key.empty()) key = "0";
      Shape start(index.size());
      std::ranges::transform(index, outer_, start.begin(), std::multiplies());
      const Source chunk = source_.chunk(key);
      if (const Error* absence = chunk.bytes ? chunk.bytes->absence() : nullptr)
        throw Error(*absence);
      if (is_sharded_ && chunk.bytes) return add_shard(chunk, start);
      add_chunk(chunk, start, outer_);
    });
    check_growth_limit(file_, stored_bytes_, byte_count(tensor_.dtype, tensor_.shape).value_or(0),
                       arena_.limits());
    tensor_.data = assembled(std::move(tiles_), tensor_.shape);
    if (!tensor_.data) throw misdescribed();
    if (is_big_endian_) tensor_.data = byte_swapped(tensor_.data, tensor_.dtype);
  }

  // A shard ends with the offset and the size of each of its chunks, and a checksum of those.
  void add_shard(const Source& shard, const Shape& origin) {
    constexpr std::uint64_t kNone = ~std::uint64_t{0};
    const Shape grid = grid_of(outer_, inner_);
    const std::uint64_t index_bytes = 2 * sizeof kNone * element_count(grid).value_or(0);
    Cursor cursor(shard, "the index of its chunks");
    cursor.seek(shard.bytes->size() - std::min(shard.bytes->size(), index_bytes + 4));
    const std::uint64_t start = cursor.position();
    const std::uint32_t crc = extend_crc32c(0, std::as_bytes(std::span(cursor.view(index_bytes))));
    if (cursor.number<std::uint32_t>() != crc && kComparesChecksums)
      throw damaged(shard.name, "the index of its chunks does not match its checksum");
    cursor.seek(start);
    for_each_cell(grid, [&](const Shape& index) {
      const auto offset = cursor.number<std::uint64_t>();
      const auto size = cursor.number<std::uint64_t>();
      if (size != kNone && !fits(offset, size, start))
        throw damaged(shard.name, "one of its chunks lies past its end");
      Shape place = origin;
      for (std::size_t axis = 0; axis < place.size(); ++axis)
        place[axis] += index[axis] * inner_[axis];
      add_chunk({shard.name, size == kNone ? nullptr : subrange(shard.bytes, offset, size)}, place,
                inner_);
    });
  }

  // A chunk at the edge is stored whole.
  void add_chunk(const Source& chunk, const Shape& start, const Shape& stored_shape) {
    Shape shape = stored_shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (start[axis] >= tensor_.shape[axis]) return;
      shape[axis] = std::min(shape[axis], tensor_.shape[axis] - start[axis]);
    }
    const std::uint64_t width = info(tensor_.dtype).block_bytes;
    const std::uint64_t size = byte_count(tensor_.dtype, stored_shape).value_or(0);
    if (!chunk.bytes) {
      if (source_.has_every_chunk) {
        throw damaged(
            chunk.name, fmt::format("the chunk at {} is missing", shape_text(start)),
            {"ranks_missing", "each process saves its own chunks. Gather the files of all."});
      }
      if (!fills_with_zero_) throw unsupported(file_, "fills missing chunks with more than zeros");
      tiles_.push_back(
          {start, shape, padded(own_bytes({}), width, element_count(shape).value_or(0))});
      filled_bytes_ += tiles_.back().data->size();
      return;
    }
    if (!is_compressed_ && chunk.bytes->size() != size)
      throw wrong_size(chunk.name, chunk.bytes->size(), size);
    check_growth_limit(chunk.name, chunk.bytes->size(), size, arena_.limits());
    stored_bytes_ += size;
    const BytesPtr values = is_compressed_ ? zstd_frame(chunk, size, has_checksums_) : chunk.bytes;
    tiles_.push_back(
        {start, shape, strided(values, width, {shape, Layout::row_major(stored_shape).strides})});
  }

  const ZarrSource& source_;
  const std::string& file_;
  Arena& arena_;

  Tensor tensor_;
  Shape outer_;  // What lies under one key,
  Shape inner_;  // and what is compressed as one.
  std::string key_start_;
  std::string separator_;
  bool is_big_endian_ = false;
  bool is_compressed_ = false;
  bool is_sharded_ = false;
  bool has_checksums_ = false;
  bool fills_with_zero_ = false;

  std::vector<Tile> tiles_;
  std::uint64_t stored_bytes_ = 0;
  std::uint64_t filled_bytes_ = 0;
};

}  // namespace

ZarrArray read_zarr(const ZarrSource& source, Arena& arena) {
  return ZarrReader(source, arena).read();
}

}  // namespace anyweights::jax
