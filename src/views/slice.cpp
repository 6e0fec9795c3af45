#include <fmt/format.h>

#include <utility>

#include "anyweights/arrays.h"
#include "anyweights/checkpoint.h"
#include "core/bytes.h"
#include "core/errors.h"
#include "core/text.h"
#include "views/assembled.h"
#include "views/strided.h"

namespace anyweights {
namespace {

Layout layout_of_part(const Tensor& tensor, std::span<const Range> ranges) {
  Layout layout = Layout::row_major(tensor.shape);
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    const Range& range = ranges[i];
    if (i >= tensor.shape.size() || range.step == 0 ||
        !Layout{{range.count}, {range.step}, range.start}.lies_within(tensor.shape[i])) {
      throw misuse(fmt::format("dimension {} of the slice lies outside tensor {} {}", i,
                               quote(tensor.name), shape_text(tensor.shape)));
    }
    if (range.count > 0)
      layout.offset += range.start * static_cast<std::uint64_t>(layout.strides[i]);
    if (range.count > 1) layout.strides[i] *= range.step;
    layout.shape[i] = range.count;
  }
  return layout;
}

// Restates a layout of elements in blocks. Empty if it would cut a block apart.
std::optional<Layout> in_blocks(Layout layout, std::uint32_t block) {
  if (block == 1 || element_count(layout.shape) == 0) return layout;
  std::uint64_t run = 1;
  while (!layout.shape.empty() &&
         (layout.shape.back() == 1 || std::cmp_equal(layout.strides.back(), run))) {
    run *= layout.shape.back();
    layout.shape.pop_back();
    layout.strides.pop_back();
  }
  if (run % block != 0 || layout.offset % block != 0) return std::nullopt;
  for (std::size_t i = 0; i < layout.shape.size(); ++i) {
    if (layout.shape[i] > 1 && layout.strides[i] % block != 0) return std::nullopt;
    layout.strides[i] /= block;
  }
  layout.shape.push_back(run / block);
  layout.strides.push_back(1);
  layout.offset /= block;
  return layout;
}

Tensor part_of(const Tensor& tensor, std::span<const Range> ranges, std::int64_t widest_gap) {
  if (const Error* absence = tensor.data->absence()) throw about_tensor(tensor.name, *absence);
  if (byte_count(tensor.dtype, tensor.shape) != tensor.data->size()) {
    throw misuse(fmt::format("the shape of tensor {} does not fit its data", quote(tensor.name)));
  }
  if (tensor.quantization) {
    throw misuse(fmt::format("tensor {} cannot be sliced with its scales", quote(tensor.name)),
                 "dequantize it, or spell its quantization out, first.");
  }
  const DTypeInfo& type = info(tensor.dtype);
  const Layout part = layout_of_part(tensor, ranges);
  const std::optional<Layout> blocks = in_blocks(part, type.block_elements);
  if (!blocks) {
    throw misuse(
        fmt::format("this slice of tensor {} does not lie on byte boundaries", quote(tensor.name)),
        fmt::format("{} is packed in groups of {} elements; slice whole groups.", type.name,
                    type.block_elements));
  }
  return {tensor.name, tensor.dtype, part.shape,
          strided(tensor.data, type.block_bytes, *blocks, widest_gap)};
}

}  // namespace

Tensor slice(const Tensor& tensor, std::span<const Range> ranges) {
  return part_of(tensor, ranges, kGapOfASystemCall);
}

Tensor share_of(const Tensor& tensor, std::span<const std::vector<Range>> ranges) {
  constexpr std::int64_t kCacheLine = 64;
  if (ranges.size() != tensor.shape.size()) {
    throw misuse(fmt::format("the share does not fit tensor {}", quote(tensor.name)));
  }
  // Each choice of one range for every dimension is a box.
  std::vector<std::pair<Shape, std::vector<Range>>> boxes(1);
  Shape shape;
  for (const std::vector<Range>& choices : ranges) {
    const auto shorter = std::exchange(boxes, {});
    std::uint64_t& length = shape.emplace_back(0);
    for (const Range& range : choices) {
      for (const auto& box : shorter) {
        auto& [start, longer] = boxes.emplace_back(box);
        start.push_back(length);
        longer.push_back(range);
      }
      length += range.count;
    }
  }
  std::vector<Tile> tiles;
  for (const auto& [start, box] : boxes) {
    const Tensor part = part_of(tensor, box, kCacheLine);
    tiles.push_back({start, part.shape, part.data});
  }
  return {tensor.name, tensor.dtype, shape, assembled(std::move(tiles), shape)};
}

}  // namespace anyweights
