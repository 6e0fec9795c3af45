#include "formats/tensorflow/slices.h"

#include <bit>

#include "core/errors.h"
#include "core/reversible.h"
#include "formats/tensorflow/schema.h"
#include "views/strided.h"

namespace anyweights::tensorflow {
namespace {

constexpr std::int64_t kWholeAxis = -1;

// Keys are in "ordered code", which sorts as the values in it do.
class Key {
 public:
  // A count of bytes, and then those, the highest first.
  void add_count(std::uint64_t count) {
    const std::size_t size = (static_cast<std::size_t>(std::bit_width(count)) + 7) / 8;
    text_ += static_cast<char>(size);
    add_bytes(count, size);
  }

  // The highest byte first, under as many leading ones as there are bytes.
  void add_extent(std::int64_t extent) {
    if (extent == kWholeAxis) {
      text_ += '\x7f';
      return;
    }
    const auto value = static_cast<std::uint64_t>(extent);
    const std::size_t size = (static_cast<std::size_t>(std::bit_width(value)) / 7) + 1;
    const std::size_t start = text_.size();
    add_bytes(value, size);
    for (std::size_t bit = 0; bit < size; ++bit) {
      char& byte = text_[start + (bit / 8)];
      byte = static_cast<char>(byte | (0x80 >> (bit % 8)));
    }
  }

  void add_text(std::string_view text) {
    for (const char letter : text) {
      text_ += letter;
      if (letter == '\0' || letter == '\xff') text_ += static_cast<char>(~letter);
    }
    text_ += {'\0', '\1'};
  }

  const std::string& text() const { return text_; }

 private:
  void add_bytes(std::uint64_t value, std::size_t size) {
    while (size-- > 0) text_ += static_cast<char>(size < sizeof value ? value >> (8 * size) : 0);
  }

  std::string text_;
};

std::vector<StoredRun> places_of_tiles(std::span<const Tile> tiles, DType dtype,
                                       const Shape& whole) {
  std::vector<StoredRun> places;
  for (const Tile& tile : tiles) {
    Layout box = Layout::row_major(whole);
    box.shape = tile.shape;
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
      box.offset += tile.start[axis] * static_cast<std::uint64_t>(box.strides[axis]);
    }
    places.push_back({tile.data, [box, dtype](const BytesPtr& others) {
                        return strided(others, info(dtype).block_bytes, box);
                      }});
  }
  return places;
}

}  // namespace

Slice::Slice(const std::string& name, const protobuf::Message& extents, const Shape& whole,
             const Collector& collector) {
  using namespace field::slice;
  const std::vector<protobuf::Message> axes = extents.children(kExtents);
  if (axes.size() != whole.size()) throw damaged(collector.file(), "a slice has the wrong rank");
  Key ordered;
  ordered.add_count(0);
  ordered.add_text(name);
  ordered.add_count(axes.size());
  std::vector<std::int64_t> lengths;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const auto given = axes[axis].find(kLength);
    const std::int64_t length = given ? static_cast<std::int64_t>(given->integer()) : kWholeAxis;
    tile.start.push_back(axes[axis].integer(kStart));
    lengths.push_back(length == kWholeAxis ? static_cast<std::int64_t>(whole[axis]) : length);
    ordered.add_extent(static_cast<std::int64_t>(tile.start.back()));
    ordered.add_extent(length);
  }
  tile.shape = collector.shape_of(lengths);
  key = ordered.text();
}

BytesPtr join_slices(std::vector<Tile> tiles, DType dtype, const Shape& whole,
                     const std::string& file) {
  for (const Tile& tile : tiles) {
    const std::uint64_t size = byte_count(dtype, tile.shape).value_or(0);
    if (tile.data->size() != size) throw wrong_size(file, tile.data->size(), size);
  }
  if (const BytesPtr data = assembled(tiles, whole)) {
    return reversible(
        data, [=, tiles = std::move(tiles)] { return places_of_tiles(tiles, dtype, whole); });
  }
  throw damaged(file, "the slices of the variable overlap, leave a gap or interlock",
                "if several workers saved it, check that each of them finished.");
}

}  // namespace anyweights::tensorflow
