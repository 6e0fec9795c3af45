#include "views/assembled.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "core/bytes.h"
#include "core/checked.h"
#include "views/joined.h"
#include "views/strided.h"

namespace anyweights {
namespace {

// Matrices with the same number of rows, side by side. The source has them end to end.
class SideBySide final : public View {
 public:
  SideBySide(const BytesPtr& matrices, std::vector<std::uint64_t> widths, std::uint64_t rows)
      : View(matrices, matrices->size()), widths_(std::move(widths)), rows_(rows) {}

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    constexpr std::uint64_t kStep = 256 << 10;
    const std::uint64_t step = source().traits().remote ? out.size() : kStep;
    const std::uint64_t whole_width = size() / rows_;
    Scratch scratch;
    std::uint64_t left = 0;
    for (const std::uint64_t width : widths_) {
      // How many bytes of this matrix come before a place in the whole.
      const auto before = [&](std::uint64_t place) {
        return (place / whole_width * width) +
               (std::clamp(place % whole_width, left, left + width) - left);
      };
      const std::uint64_t end = before(offset + out.size());
      for (std::uint64_t at = before(offset); at < end;) {
        std::span<std::byte> stored = scratch.take(std::min(step, end - at));
        source().read((left * rows_) + at, stored);
        std::uint64_t row_start = (at / width * whole_width) + left;
        std::uint64_t column = at % width;
        for (at += stored.size(); !stored.empty(); row_start += whole_width, column = 0) {
          const std::size_t run = std::min<std::uint64_t>(stored.size(), width - column);
          std::memcpy(&out[row_start + column - offset], stored.data(), run);
          stored = stored.subspan(run);
        }
      }
      left += width;
    }
  }

  std::vector<std::uint64_t> widths_;  // In bytes.
  std::uint64_t rows_;
};

BytesPtr concatenated(std::vector<BytesPtr> parts, const Shape& shape, std::size_t axis) {
  std::uint64_t rows = 1;
  for (const std::uint64_t dimension : std::span(shape).first(axis)) rows *= dimension;
  if (rows == 1) return joined(std::move(parts));
  std::vector<std::uint64_t> widths(parts.size());
  std::ranges::transform(parts, widths.begin(), [&](auto& part) { return part->size() / rows; });
  return std::make_shared<SideBySide>(joined(std::move(parts)), std::move(widths), rows);
}

// Sorts `tiles`, and parts them wherever a cut across `axis` goes through none.
std::vector<std::span<Tile>> cut_across(std::span<Tile> tiles, std::size_t axis) {
  std::ranges::sort(tiles, {}, [&](const Tile& tile) { return tile.start[axis]; });
  std::vector<std::span<Tile>> groups;
  std::size_t first = 0;
  std::uint64_t reach = 0;
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    reach = std::max(reach, tiles[i].start[axis] + tiles[i].shape[axis]);
    if (i + 1 < tiles.size() && tiles[i + 1].start[axis] < reach) continue;
    groups.push_back(tiles.subspan(first, i + 1 - first));
    first = i + 1;
  }
  return groups;
}

// Joins tiles into the one that they make up, if they do.
std::optional<Tile> unite(std::span<Tile> tiles, int depth) {
  constexpr int kDeepest = 256;
  if (tiles.size() == 1) return tiles.front();
  for (std::size_t axis = 0; axis < tiles.front().shape.size() && depth < kDeepest; ++axis) {
    const std::vector<std::span<Tile>> groups = cut_across(tiles, axis);
    if (groups.size() == 1) continue;
    Tile whole;
    std::vector<BytesPtr> parts;
    for (const std::span<Tile> group : groups) {
      std::optional<Tile> part = unite(group, depth + 1);
      if (!part) return std::nullopt;
      parts.push_back(part->data);
      const std::uint64_t length = std::exchange(part->shape[axis], 0);
      if (parts.size() == 1) whole = *part;
      // Each part must start where the others end, and have their extent along every other axis.
      part->start[axis] -= whole.shape[axis];
      part->shape[axis] = whole.shape[axis];
      if (part->start != whole.start || part->shape != whole.shape) return std::nullopt;
      whole.shape[axis] += length;
    }
    whole.data = concatenated(std::move(parts), whole.shape, axis);
    return whole;
  }
  return std::nullopt;
}

}  // namespace

BytesPtr assembled(std::vector<Tile> tiles, const Shape& shape) {
  for (const Tile& tile : tiles) {
    if (tile.start.size() != shape.size() || tile.shape.size() != shape.size()) return nullptr;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!fits(tile.start[axis], tile.shape[axis], shape[axis])) return nullptr;
    }
  }
  if (element_count(shape) == 0) return own_bytes({});
  std::erase_if(tiles, [](const Tile& tile) { return element_count(tile.shape) == 0; });
  const std::optional<Tile> whole = tiles.empty() ? std::nullopt : unite(tiles, 0);
  return whole && whole->shape == shape ? whole->data : nullptr;
}

BytesPtr padded(const BytesPtr& values, std::size_t element_bytes, std::uint64_t count) {
  const std::uint64_t given = values->size() / element_bytes;
  if (given == count) return values;
  if (given == 0) {
    return strided(own_bytes(std::string(element_bytes, '\0')), element_bytes, {{count}, {0}});
  }
  return joined({values, strided(values, element_bytes, {{count - given}, {0}, given - 1})});
}

}  // namespace anyweights
