// A read is split into boxes of the array, and each box is gathered from the chunks that it meets.

#include "codecs/hdf5/chunks.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "kernels/gather.h"
#include "views/affine.h"
#include "views/restaged.h"
#include "views/strided.h"

namespace anyweights::hdf5 {
namespace {

struct Box {
  Shape begin;
  Shape end;

  Shape shape() const {
    Shape extents = end;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) extents[axis] -= begin[axis];
    return extents;
  }

  std::uint64_t count() const { return element_count(shape()).value_or(0); }
};

// Steps `cell` through a box in row-major order. False once it has been through all of it.
bool advance(Shape& cell, const Box& box) {
  for (std::size_t axis = cell.size(); axis-- > 0;) {
    if (++cell[axis] < box.end[axis]) return true;
    cell[axis] = box.begin[axis];
  }
  return false;
}

class Chunked final : public Rearranged {
 public:
  Chunked(Source file, ChunkGrid grid, std::string fill)
      : Rearranged(file.bytes, element_count(grid.space.shape).value_or(0) * fill.size(),
                   fill.size()),
        file_(std::move(file)),
        grid_(std::move(grid)),
        fill_(std::move(fill)),
        counts_(count_blocks(grid_.space.shape, grid_.chunk_shape)),
        strides_(Layout::row_major(grid_.space.shape).strides) {}

  // Chunks are checked as they are decoded, so only those that no read has met are left.
  void verify() const override {
    source().verify();
    for (std::size_t i = 0; i < grid_.chunks.size() && has_checksums(); ++i) {
      if (!checked_[i]) open(i);
    }
  }

  Traits traits() const override {
    Traits traits = source().traits();
    traits.scattered = true;
    traits.checksummed |= has_checksums();
    return traits;
  }

  Shape dimensions() const override { return grid_.space.shape; }

  bool is_costly_to_repeat() const override {
    return !grid_.filters.empty() || Rearranged::is_costly_to_repeat();
  }

  double cost_of(std::uint64_t offset, std::uint64_t size) const override {
    constexpr double kVisit = 8 << 10;
    double chunks = 0;
    for (const Box& box : boxes_of(offset / fill_.size(), size / fill_.size())) {
      chunks += static_cast<double>(cells_under(box).count());
    }
    if (!is_costly_to_repeat()) return (chunks * kVisit) + static_cast<double>(size);
    return chunks * (kVisit + static_cast<double>(grid_.chunk_bytes));
  }

  Shape tile_shape(std::uint64_t bytes) const override {
    Shape tile = grid_.chunk_shape;
    for (std::size_t axis = 0; axis < tile.size(); ++axis) {
      tile[axis] = std::min(tile[axis], grid_.space.shape[axis]);
    }
    return widened(tile, bytes);
  }

  void read_tile(const Shape& start, const Shape& shape, std::span<std::byte> out) const override {
    Box box{start, start};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) box.end[axis] += shape[axis];
    read_box(box, out);
  }

 private:
  bool has_checksums() const {
    return std::ranges::any_of(grid_.filters,
                               [](const Filter& filter) { return filter.id != Filter::shuffle; });
  }

  // A large chunk is decoded as it is read, so it is kept to go on from where the last read ended.
  BytesPtr open(std::size_t index) const {
    std::unique_lock lock(mutex_, std::defer_lock);
    BytesPtr small;
    const bool large = grid_.chunk_bytes > kSmallChunk;
    if (large) lock.lock();
    BytesPtr& content = large ? large_[index] : small;
    if (!content) content = unfiltered(file_, grid_, grid_.chunks[index]);
    checked_[index] = true;
    return content;
  }

  // The largest box that starts at `element` and is the next `most` elements or fewer.
  Box box_at(std::uint64_t element, std::uint64_t most) const {
    const Shape& shape = grid_.space.shape;
    Box box{Shape(shape.size()), shape};
    for (std::size_t axis = 0;; ++axis) {
      const auto stride = static_cast<std::uint64_t>(strides_[axis]);
      box.begin[axis] = element / stride;
      element %= stride;
      if (element == 0 && most >= stride) {
        box.end[axis] = std::min(shape[axis], box.begin[axis] + (most / stride));
        return box;
      }
      box.end[axis] = box.begin[axis] + 1;
    }
  }

  std::vector<Box> boxes_of(std::uint64_t first, std::uint64_t count) const {
    std::vector<Box> boxes;
    for (std::uint64_t done = 0; done < count; done += boxes.back().count()) {
      boxes.push_back(box_at(first + done, count - done));
    }
    return boxes;
  }

  Box cells_under(Box box) const {
    for (std::size_t axis = 0; axis < counts_.size(); ++axis) {
      box.begin[axis] /= grid_.chunk_shape[axis];
      box.end[axis] = ((box.end[axis] - 1) / grid_.chunk_shape[axis]) + 1;
    }
    return box;
  }

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    for (const Box& box : boxes_of(first, out.size() / fill_.size())) {
      const std::size_t size = box.count() * fill_.size();
      read_box(box, out.first(size));
      out = out.subspan(size);
    }
  }

  void read_box(const Box& box, std::span<std::byte> out) const {
    if (grid_.chunks.size() != element_count(counts_)) {
      for (std::size_t at = 0; at < out.size(); at += fill_.size()) {
        std::memcpy(&out[at], fill_.data(), fill_.size());
      }
    }
    const std::vector<std::int64_t> strides = Layout::row_major(box.shape()).strides;
    const Box cells = cells_under(box);
    Scratch scratch;
    Shape cell = cells.begin;
    do {
      copy_from(cell, box, strides, out.data(), scratch);
    } while (advance(cell, cells));
  }

  // Copies what the chunk at `cell` has of `box`, whose first element belongs at `out`.
  void copy_from(const Shape& cell, const Box& box, std::span<const std::int64_t> strides,
                 std::byte* out, Scratch& scratch) const {
    std::uint64_t place = 0;
    for (std::size_t axis = 0; axis < cell.size(); ++axis)
      place = (place * counts_[axis]) + cell[axis];
    const auto chunk = std::ranges::lower_bound(grid_.chunks, place, {}, &Chunk::place);
    if (chunk == grid_.chunks.end() || chunk->place != place) return;

    const auto width = static_cast<std::int64_t>(fill_.size());
    Layout part = Layout::row_major(grid_.chunk_shape);
    std::vector<kernels::Axis> axes(cell.size());
    std::int64_t stride = width;
    for (std::size_t axis = cell.size(); axis-- > 0; stride *= axes[axis].count) {
      const std::uint64_t origin = cell[axis] * grid_.chunk_shape[axis];
      const std::uint64_t begin = std::max(origin, box.begin[axis]);
      part.shape[axis] = std::min(origin + grid_.chunk_shape[axis], box.end[axis]) - begin;
      part.offset += (begin - origin) * static_cast<std::uint64_t>(part.strides[axis]);
      axes[axis] = {static_cast<std::int64_t>(part.shape[axis]), stride, strides[axis] * width};
      out += static_cast<std::int64_t>(begin - box.begin[axis]) * axes[axis].out_stride;
    }
    const BytesPtr values =
        strided(open(static_cast<std::size_t>(chunk - grid_.chunks.begin())), fill_.size(), part);
    const std::byte* in = values->resident();
    if (in == nullptr) {
      const std::span<std::byte> copy = scratch.take(values->size());
      values->read(0, copy);
      in = copy.data();
    }
    kernels::gather(in, out, std::move(axes), fill_.size());
  }

  Source file_;
  ChunkGrid grid_;
  std::string fill_;
  Shape counts_;
  std::vector<std::int64_t> strides_;
  mutable std::vector<std::atomic<bool>> checked_ =
      std::vector<std::atomic<bool>>(grid_.chunks.size());
  mutable std::mutex mutex_;
  mutable std::map<std::size_t, BytesPtr> large_;
};

}  // namespace

BytesPtr from_chunks(Source file, ChunkGrid grid, std::string fill) {
  // A large chunk is decoded as it is read, and what is mostly fill could fill the disk.
  const std::uint64_t stored =
      grid.chunk_bytes <= kSmallChunk ? grid.chunks.size() * grid.chunk_bytes : 0;
  const auto array = std::make_shared<Chunked>(std::move(file), std::move(grid), std::move(fill));
  return array->size() / 2 < stored ? restaged(array) : array;
}

}  // namespace anyweights::hdf5
