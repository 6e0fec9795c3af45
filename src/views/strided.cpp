#include "views/strided.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>

#include "core/checked.h"
#include "kernels/gather.h"
#include "views/restaged.h"

namespace anyweights {
namespace {

using kernels::Axis;

// The widest gap that one read bridges, and the most that is read ahead of gathering it.
struct Reach {
  std::int64_t gap;
  std::int64_t scratch;
};

constexpr std::int64_t kScratchBytes = 256 << 10;
constexpr Reach kRemoteReach = {1 << 20, 4 << 20};

// A box of elements: where its first one is, where that goes, and the steps to the others.
struct Box {
  std::int64_t in;
  std::byte* out;
  std::vector<Axis> axes;

  // Orders the axes so that the source is read forwards, the densest axis first.
  void order_by_source() {
    std::erase_if(axes, [](Axis axis) { return axis.count == 1; });
    for (Axis& axis : axes) {
      if (axis.in_stride >= 0) continue;
      in += (axis.count - 1) * axis.in_stride;
      out += (axis.count - 1) * axis.out_stride;
      axis = {axis.count, -axis.in_stride, -axis.out_stride};
    }
    std::ranges::sort(axes, {}, &Axis::in_stride);
  }
};

// Calls `visit(in, out)` at each index of `axes`, the first varying fastest.
template <class Visit>
void for_each_index(std::span<const Axis> axes, std::int64_t in, std::byte* out,
                    const Visit& visit) {
  if (axes.empty()) {
    visit(in, out);
    return;
  }
  const Axis outer = axes.back();
  for (std::int64_t i = 0; i < outer.count; ++i) {
    for_each_index(axes.first(axes.size() - 1), in + (i * outer.in_stride),
                   out + (i * outer.out_stride), visit);
  }
}

class Strided final : public Rearranged {
 public:
  Strided(BytesPtr source, std::size_t element_bytes, std::int64_t start, std::vector<Axis> axes,
          Reach reach)
      : Rearranged(std::move(source),
                   static_cast<std::uint64_t>(axes.front().count * axes.front().out_stride),
                   element_bytes),
        start_(start),
        axes_(std::move(axes)),
        reach_(reach) {}

  Traits traits() const override {
    Traits traits = source().traits();
    // If the outermost axis is not the source's too, every read ranges over the whole source.
    const auto reach = [](Axis axis) { return std::abs(axis.in_stride); };
    traits.scattered |= reach(std::ranges::max(axes_, {}, reach)) > reach(axes_.front());
    return traits;
  }

  Shape dimensions() const override {
    Shape shape;
    for (const Axis axis : axes_) shape.push_back(static_cast<std::uint64_t>(axis.count));
    return shape;
  }

  double cost_of(std::uint64_t /*offset*/, std::uint64_t size) const override {
    constexpr std::int64_t kCostOfASystemCall = 8 << 10;  // With the misses of the cache after it.
    const Traits stored = source().traits();
    const auto call = static_cast<double>(stored.remote ? reach_.gap : kCostOfASystemCall);
    auto stretch = static_cast<double>(block_bytes());
    double stretches = 1;
    for (const std::size_t i : densest_first()) {
      const std::int64_t needed = ((static_cast<std::int64_t>(size) - 1) / axes_[i].out_stride) + 1;
      const auto count = static_cast<double>(std::min(axes_[i].count, needed));
      const auto stride = static_cast<double>(std::abs(axes_[i].in_stride));
      if (stored.forward_only || stride <= stretch + static_cast<double>(reach_.gap)) {
        stretch += (count - 1) * stride;
      } else {
        stretches *= count;
      }
    }
    return (stretches * (stretch + call)) - call;
  }

  // From a file, stretches of some pages are cheap, and leave room for long ones in the array too.
  Shape tile_shape(std::uint64_t bytes) const override {
    constexpr std::uint64_t kCheapStretch = 16 << 10;
    std::uint64_t elements = (is_costly_to_repeat() ? bytes : kCheapStretch) / block_bytes();
    Shape tile = dimensions();
    for (const std::size_t i : densest_first()) {
      tile[i] = std::min(tile[i], elements);
      elements /= tile[i];
    }
    return widened(tile, bytes);
  }

  std::int64_t place_of(const Shape& start) const override {
    std::int64_t place = start_;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      place += static_cast<std::int64_t>(start[i]) * axes_[i].in_stride;
    }
    return place;
  }

  BytesPtr in_stored_order() const override {
    const auto element = static_cast<std::int64_t>(block_bytes());
    Layout layout{{}, {}, static_cast<std::uint64_t>(start_ / element)};
    for (const std::size_t i : densest_first()) {
      layout.shape.insert(layout.shape.begin(), static_cast<std::uint64_t>(axes_[i].count));
      layout.strides.insert(layout.strides.begin(), axes_[i].in_stride / element);
    }
    return strided(shared_source(), block_bytes(), layout);
  }

  void read_tile(const Shape& start, const Shape& shape, std::span<std::byte> out) const override {
    Box box{place_of(start), out.data(), axes_};
    auto stride = static_cast<std::int64_t>(block_bytes());
    for (std::size_t i = shape.size(); i-- > 0; stride *= box.axes[i].count) {
      box.axes[i] = {static_cast<std::int64_t>(shape[i]), axes_[i].in_stride, stride};
    }
    Scratch scratch;
    read_box(std::move(box), scratch);
  }

 private:
  std::vector<std::size_t> densest_first() const {
    std::vector<std::size_t> order(axes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t i) { return std::abs(axes_[i].in_stride); });
    return order;
  }

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    Scratch scratch;
    read_range(axes_, start_, static_cast<std::int64_t>(first * block_bytes()), out, scratch);
  }

  // A range of the output is a box of whole indices of the first axis, with a ragged start and end.
  void read_range(std::span<const Axis> axes, std::int64_t in, std::int64_t offset,
                  std::span<std::byte> out, Scratch& scratch) const {
    const Axis outer = axes.front();
    while (!out.empty()) {
      const std::int64_t at = in + (offset / outer.out_stride * outer.in_stride);
      const std::int64_t lead = offset % outer.out_stride;
      const std::int64_t whole = lead == 0 ? std::ssize(out) / outer.out_stride : 0;
      const std::int64_t size =
          whole > 0 ? whole * outer.out_stride
                    : std::min<std::int64_t>(std::ssize(out), outer.out_stride - lead);
      if (whole > 0) {
        Box box{at, out.data(), {axes.begin(), axes.end()}};
        box.axes.front().count = whole;
        read_box(std::move(box), scratch);
      } else {
        read_range(axes.subspan(1), at, lead, out.first(static_cast<std::size_t>(size)), scratch);
      }
      offset += size;
      out = out.subspan(static_cast<std::size_t>(size));
    }
  }

  void read_box(Box box, Scratch& scratch) const {
    box.order_by_source();
    if (const std::byte* memory = source().resident()) {
      kernels::gather(memory + box.in, box.out, std::move(box.axes), block_bytes());
      return;
    }

    // The dense axes make up a stretch, which takes one read. The others multiply the stretches.
    const auto element = static_cast<std::int64_t>(block_bytes());
    std::int64_t stretch = element;
    std::size_t dense = 0;
    for (; dense < box.axes.size() && box.axes[dense].in_stride <= stretch + reach_.gap; ++dense) {
      stretch += (box.axes[dense].count - 1) * box.axes[dense].in_stride;
    }
    const std::span<Axis> sparse = std::span(box.axes).subspan(dense);
    const auto read_stretch = [&](std::int64_t in, std::byte* out) {
      source().read(static_cast<std::uint64_t>(in), {out, static_cast<std::size_t>(stretch)});
    };

    if (dense == 0 ||
        (dense == 1 && box.axes[0].in_stride == element && box.axes[0].out_stride == element)) {
      for_each_index(sparse, box.in, box.out, read_stretch);
      return;
    }
    std::int64_t needed = stretch;
    for (const Axis axis : sparse) {
      needed = std::min(needed, reach_.scratch + 1) * std::min(axis.count, reach_.scratch + 1);
    }
    if (needed > reach_.scratch) {
      read_halves(std::move(box), scratch);
      return;
    }

    std::byte* const packed = scratch.take(static_cast<std::size_t>(needed)).data();
    std::byte* next = packed;
    for_each_index(sparse, box.in, box.out, [&](std::int64_t in, std::byte*) {
      read_stretch(in, next);
      next += stretch;
    });
    std::int64_t packed_stride = stretch;
    for (Axis& axis : sparse) {
      axis.in_stride = packed_stride;
      packed_stride *= axis.count;
    }
    kernels::gather(packed, box.out, std::move(box.axes), block_bytes());
  }

  void read_halves(Box first, Scratch& scratch) const {
    const Axis outer = first.axes.back();
    constexpr std::int64_t kTile = 64;  // Whole tiles are transposed several times faster.
    const std::int64_t half =
        outer.count > kTile ? (outer.count + kTile) / (2 * kTile) * kTile : outer.count / 2;
    Box second{first.in + (half * outer.in_stride), first.out + (half * outer.out_stride),
               first.axes};
    first.axes.back().count = half;
    second.axes.back().count -= half;
    read_box(std::move(first), scratch);
    read_box(std::move(second), scratch);
  }

  std::int64_t start_;
  std::vector<Axis> axes_;  // The outermost first.
  Reach reach_;
};

// Drops dimensions of one, and joins neighbours that step as one.
std::vector<Axis> simplest_axes(const Layout& layout, std::int64_t element_bytes) {
  std::vector<Axis> axes;
  std::int64_t out_stride = element_bytes;
  for (std::size_t i = layout.shape.size(); i-- > 0;) {
    const auto count = static_cast<std::int64_t>(layout.shape[i]);
    if (count == 1) continue;
    const std::int64_t in_stride = layout.strides[i] * element_bytes;
    if (!axes.empty() && in_stride == axes.back().in_stride * axes.back().count) {
      axes.back().count *= count;
    } else {
      axes.push_back({count, in_stride, out_stride});
    }
    out_stride *= count;
  }
  if (axes.empty()) axes.push_back({1, element_bytes, element_bytes});
  std::ranges::reverse(axes);
  return axes;
}

}  // namespace

Layout Layout::column_major(const Shape& shape) {
  Layout layout{shape, {}};
  std::int64_t stride = 1;
  for (const std::uint64_t dimension : shape) {
    layout.strides.push_back(stride);
    stride *= static_cast<std::int64_t>(dimension);
  }
  return layout;
}

Layout Layout::row_major(const Shape& shape) {
  Layout layout = column_major({shape.rbegin(), shape.rend()});
  std::ranges::reverse(layout.shape);
  std::ranges::reverse(layout.strides);
  return layout;
}

bool Layout::lies_within(std::uint64_t elements) const {
  if (strides.size() != shape.size()) return false;
  if (element_count(shape) == 0) return true;
  Checked forwards = offset;
  Checked backwards = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const auto stride = static_cast<std::uint64_t>(strides[i]);
    Checked& reach = strides[i] < 0 ? backwards : forwards;
    reach = checked_add(reach, checked_multiply(shape[i] - 1, strides[i] < 0 ? -stride : stride));
  }
  return forwards && backwards && *forwards < elements && *backwards <= offset;
}

BytesPtr strided(BytesPtr source, std::size_t element_bytes, const Layout& layout,
                 std::int64_t widest_gap) {
  if (element_count(layout.shape) == 0) return own_bytes({});
  const auto element = static_cast<std::int64_t>(element_bytes);
  const std::uint64_t start = layout.offset * element_bytes;
  std::vector<Axis> axes = simplest_axes(layout, element);
  if (axes.size() == 1 && axes[0].in_stride == element) {
    return subrange(std::move(source), start, static_cast<std::uint64_t>(axes[0].count * element));
  }
  const Reach reach = source->traits().remote ? kRemoteReach : Reach{widest_gap, kScratchBytes};
  const auto view = std::make_shared<Strided>(source, element_bytes, start, std::move(axes), reach);
  // What is broadcast could fill the disk from a few bytes.
  const bool is_worth_a_copy = source->resident() == nullptr && view->size() <= source->size();
  return is_worth_a_copy ? restaged(view) : view;
}

}  // namespace anyweights
