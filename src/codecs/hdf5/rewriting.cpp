#include "codecs/hdf5/rewriting.h"

#include <algorithm>
#include <set>

#include "codecs/packing.h"
#include "core/errors.h"
#include "core/reversible.h"
#include "views/affine.h"
#include "views/assembled.h"
#include "views/strided.h"

namespace anyweights::hdf5 {
namespace {

// A chunk that reaches past the edge of the array has the fill value there.
BytesPtr chunk_of(const BytesPtr& values, const ChunkGrid& grid, std::uint64_t place,
                  const std::string& fill) {
  const Shape& shape = grid.space.shape;
  const Shape counts = count_blocks(shape, grid.chunk_shape);
  Layout box = Layout::row_major(shape);
  for (std::size_t axis = shape.size(); axis-- > 0; place /= counts[axis]) {
    const std::uint64_t start = place % counts[axis] * grid.chunk_shape[axis];
    box.shape[axis] = std::min(grid.chunk_shape[axis], shape[axis] - start);
    box.offset += start * static_cast<std::uint64_t>(box.strides[axis]);
  }
  std::vector<Tile> tiles = {{Shape(shape.size()), box.shape, strided(values, fill.size(), box)}};
  Shape rest = grid.chunk_shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Tile margin{Shape(shape.size()), rest, {}};
    margin.start[axis] = rest[axis] = box.shape[axis];
    margin.shape[axis] -= box.shape[axis];
    const std::uint64_t count = element_count(margin.shape).value_or(0);
    if (count == 0) continue;
    margin.data = padded(own_bytes(fill), fill.size(), count);
    tiles.push_back(std::move(margin));
  }
  return assembled(std::move(tiles), grid.chunk_shape);
}

bool can_take_values(const ChunkGrid& grid) {
  const auto is_movable = [](const Chunk& chunk) { return chunk.entry != kUndefined; };
  const auto is_whole = [&](const Chunk& chunk) { return chunk.size == grid.chunk_bytes; };
  return grid.chunks.size() == element_count(count_blocks(grid.space.shape, grid.chunk_shape)) &&
         (grid.filters.empty() ? std::ranges::all_of(grid.chunks, is_whole)
                               : std::ranges::all_of(grid.chunks, is_movable));
}

class ChunkMover {
 public:
  ChunkMover(Splices& splices, const Source& source, const Limits& limits)
      : splices_(splices),
        file_(source, limits),
        end_(file_.source().bytes->size()),
        start_(source.bytes->size() - end_) {}

  bool move(const ChunkGrid& grid, const Chunk& chunk) {
    const Splices::Range range{start_ + chunk.address, chunk.size};
    if (!splices_.touches(range)) return false;
    splices_.append(splices_.bytes(range));
    splices_.replace(range, subrange(splices_.source(), range.offset, range.size));

    std::string key;
    append_number<std::uint32_t>(key, grid.chunk_bytes);
    append_number<std::uint32_t>(key, (std::uint64_t{1} << grid.filters.size()) - 1);
    put(chunk.entry, key);
    put(chunk.entry + old_key_bytes(grid), address_of(end_));
    end_ += grid.chunk_bytes;
    return true;
  }

  void record_end() {
    const File::Superblock& superblock = file_.superblock();
    std::string bytes = read_string(*file_.source().bytes, 0, superblock.size);
    const std::string end = address_of(superblock.base + end_);
    bytes.replace(superblock.end_field, end.size(), end);
    if (superblock.has_checksum) append_number<std::uint32_t>(bytes, checksum_of(bytes));
    put(0, bytes);
  }

 private:
  void put(std::uint64_t address, const std::string& bytes) {
    splices_.replace({start_ + address, bytes.size()}, own_bytes(bytes));
  }

  std::string address_of(std::uint64_t address) const {
    const std::uint64_t width = file_.widths().address;
    if (width_for(address + 1) > width) {
      throw unsupported(file_.name(), "has addresses that are too short for its new chunks");
    }
    std::string bytes;
    append_number<std::uint64_t>(bytes, address);
    return bytes.substr(0, width);
  }

  Splices& splices_;
  File file_;
  std::uint64_t end_;    // Counted from the superblock, as addresses are.
  std::uint64_t start_;  // Of the superblock.
};

}  // namespace

BytesPtr reversible_chunks(const Source& file, const std::shared_ptr<const ChunkGrid>& grid,
                           const std::string& fill) {
  BytesPtr values = from_chunks(file, *grid, fill);
  if (!can_take_values(*grid)) return values;
  return reversible(values, [=] {
    std::vector<StoredRun> places;
    for (const Chunk& chunk : grid->chunks) {
      places.push_back({subrange(file.bytes, chunk.address, chunk.size),
                        [grid, fill, place = chunk.place](const BytesPtr& others) {
                          return chunk_of(others, *grid, place, fill);
                        }});
    }
    return places;
  });
}

std::uint64_t move_new_chunks(Splices& splices, const std::string& path, const Limits& limits) {
  const Source source{path, splices.source()};
  ChunkMover mover(splices, source, limits);
  std::set<std::shared_ptr<const ChunkGrid>> met;
  std::uint64_t moved = 0;
  for (const Object& object : walk(source, limits)) {
    const auto grid = object.dataset ? object.dataset->grid : nullptr;
    if (!grid || grid->filters.empty() || !met.insert(grid).second) continue;
    for (const Chunk& chunk : grid->chunks) moved += mover.move(*grid, chunk) ? 1 : 0;
  }
  if (moved > 0) mover.record_end();
  return moved;
}

}  // namespace anyweights::hdf5
