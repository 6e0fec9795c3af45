// A sparse tensor is a tree with a level for each dimension, and one more for each dimension of its
// blocks. A level is dense, or lists the indices of each parent's children as CSR does. The values
// are the leaves, so the place of one is found by climbing from it to the root.

#include "formats/tflite/sparsity.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/checked.h"
#include "core/errors.h"
#include "formats/tflite/schema.h"
#include "io/cursor.h"
#include "views/sparse.h"
#include "views/strided.h"

namespace anyweights::tflite {
namespace {

using flatbuffer::Table;

Error misdescribed(const std::string& file) {
  return damaged(file, "the indices of a sparse tensor do not fit its shape and values");
}

struct IndexVector {
  Source source;
  std::size_t width = 1;

  // It is a union, whose type lies in the slot before it.
  static IndexVector at(const Table& level, std::uint16_t slot) {
    enum : std::uint8_t { kInt32 = 1, kUint16, kUint8 };
    const auto type = level.number<std::uint8_t>(static_cast<std::uint16_t>(slot - 1));
    const auto table = level.table(slot);
    if (!table || type < kInt32 || type > kUint8) throw misdescribed(level.file());
    const std::size_t width = std::size_t{1} << (kUint8 - type);
    return {{level.file(), table->bytes(0, width)}, width};
  }

  std::uint64_t count() const { return source.bytes->size() / width; }
};

class IndexCursor {
 public:
  explicit IndexCursor(const IndexVector& vector)
      : cursor_(vector.source, "a sparse tensor"), width_(vector.width) {}

  std::uint64_t operator[](std::uint64_t index) {
    std::uint64_t value = 0;
    cursor_.seek(index * width_);
    std::memcpy(&value, cursor_.view(width_).data(), width_);
    return value;
  }

 private:
  Cursor cursor_;
  std::size_t width_;
};

struct Level {
  std::uint64_t size = 0;
  std::uint64_t stride = 0;  // In the dense tensor.
  bool is_dense = true;
  IndexVector segments{};
  IndexVector indices{};

  // Replaces each of `nodes`, which ascend, with its parent, and adds its index to its place.
  void climb(std::span<std::uint64_t> nodes, std::span<std::uint64_t> places) const {
    if (!is_dense) return climb_listed(nodes, places);
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      places[i] += nodes[i] % size * stride;
      nodes[i] /= size;
    }
  }

  void climb_listed(std::span<std::uint64_t> nodes, std::span<std::uint64_t> places) const {
    IndexCursor starts(segments);
    IndexCursor index_of(indices);
    std::uint64_t parent = 0;
    for (std::uint64_t past = segments.count() - 1; past - parent > 1;) {
      const std::uint64_t middle = std::midpoint(parent, past);
      (starts[middle] <= nodes.front() ? parent : past) = middle;
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      while (starts[parent + 1] <= nodes[i]) {
        if (const std::uint64_t start = starts[++parent]; starts[parent + 1] < start) {
          throw misdescribed(segments.source.name);
        }
      }
      const std::uint64_t index = index_of[nodes[i]];
      if (index >= size) throw misdescribed(segments.source.name);
      places[i] += index * stride;
      nodes[i] = parent;
    }
  }
};

// The size and stride of each level, in the order in which they are stored.
std::vector<Level> lay_out(const Shape& shape, const Table& sparsity,
                           std::span<const Table> tables) {
  const std::vector<std::int32_t> order = sparsity.integers(slot::sparsity::kTraversalOrder);
  const std::vector<std::int32_t> blocked = sparsity.integers(slot::sparsity::kBlockMap);
  std::vector<std::int32_t> sorted = order;
  std::ranges::sort(sorted);
  std::vector<std::int32_t> axes(shape.size() + blocked.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (sorted != axes || tables.size() != axes.size() || blocked.size() > shape.size()) {
    throw misdescribed(sparsity.file());
  }

  std::vector<Level> by_axis(axes.size());
  const Layout dense = Layout::row_major(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    by_axis[axis] = {shape[axis], static_cast<std::uint64_t>(dense.strides[axis])};
  }
  for (std::size_t i = 0; i < order.size(); ++i) {
    const auto axis = static_cast<std::size_t>(order[i]);
    if (axis < shape.size()) continue;
    const auto outer = static_cast<std::size_t>(blocked[axis - shape.size()]);
    const auto size = tables[i].number<std::uint32_t>(slot::level::kDenseSize);
    if (outer >= shape.size() || size == 0 || by_axis[outer].size % size != 0) {
      throw misdescribed(sparsity.file());
    }
    by_axis[axis] = {size, by_axis[outer].stride};
    by_axis[outer] = {by_axis[outer].size / size, by_axis[outer].stride * size};
  }
  std::vector<Level> levels(order.size());
  std::ranges::transform(order, levels.begin(), [&](std::int32_t axis) { return by_axis[axis]; });
  return levels;
}

// Returns how many nodes the level has.
Checked describe(Level& level, const Table& table, std::uint64_t parents) {
  level.is_dense = table.number<std::uint8_t>(slot::level::kFormat) == 0;
  if (level.is_dense) {
    const bool agrees = table.number<std::uint32_t>(slot::level::kDenseSize) == level.size;
    return agrees ? checked_multiply(parents, level.size) : std::nullopt;
  }
  level.segments = IndexVector::at(table, slot::level::kSegments);
  level.indices = IndexVector::at(table, slot::level::kIndices);
  IndexCursor starts(level.segments);
  const std::uint64_t count = level.indices.count();
  const bool agrees =
      level.segments.count() == parents + 1 && starts[0] == 0 && starts[parents] == count;
  return agrees ? Checked(count) : std::nullopt;
}

}  // namespace

BytesPtr densify(const Tensor& stored, const Table& sparsity) {
  const std::vector<Table> tables = sparsity.tables(slot::sparsity::kLevels);
  std::vector<Level> levels = lay_out(stored.shape, sparsity, tables);
  const std::uint64_t width = info(stored.dtype).block_bytes;
  Checked count = 1;
  for (std::size_t i = 0; i < levels.size() && count; ++i) {
    count = describe(levels[i], tables[i], *count);
  }
  if (checked_multiply(count, width) != stored.data->size()) throw misdescribed(sparsity.file());

  auto locate = [levels = std::move(levels)](std::uint64_t first, std::span<std::uint64_t> places) {
    std::vector<std::uint64_t> nodes(places.size());
    std::iota(nodes.begin(), nodes.end(), first);
    std::ranges::fill(places, 0);
    for (std::size_t i = levels.size(); i-- > 0;) levels[i].climb(nodes, places);
  };
  return densified({stored.dtype, stored.data, width, std::move(locate), {}, false},
                   byte_count(stored.dtype, stored.shape).value_or(0));
}

}  // namespace anyweights::tflite
