#include "kernels/gather.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <type_traits>

namespace anyweights::kernels {
namespace {

// `Size` is a std::integral_constant for the usual sizes, which turns each memcpy into one move.
template <class Size>
void copy_plane(const std::byte* in, std::byte* out, Axis rows, Axis columns, Size size) {
  const auto bytes = static_cast<std::int64_t>(size);
  if (columns.in_stride == bytes && columns.out_stride == bytes) {
    for (std::int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(out + (row * rows.out_stride), in + (row * rows.in_stride),
                  static_cast<std::size_t>(columns.count * bytes));
    }
    return;
  }
  constexpr std::int64_t kTile = 16;
  for (std::int64_t top = 0; top < rows.count; top += kTile) {
    for (std::int64_t left = 0; left < columns.count; left += kTile) {
      const std::int64_t right = std::min(left + kTile, columns.count);
      for (std::int64_t row = top; row < std::min(top + kTile, rows.count); ++row) {
        for (std::int64_t column = left; column < right; ++column) {
          std::memcpy(out + (row * rows.out_stride) + (column * columns.out_stride),
                      in + (row * rows.in_stride) + (column * columns.in_stride), size);
        }
      }
    }
  }
}

template <class Size>
void copy_box(const std::byte* in, std::byte* out, std::span<const Axis> axes, Size size) {
  if (axes.size() == 2) {
    copy_plane(in, out, axes[0], axes[1], size);
    return;
  }
  const Axis outer = axes.front();
  for (std::int64_t i = 0; i < outer.count; ++i) {
    copy_box(in + (i * outer.in_stride), out + (i * outer.out_stride), axes.subspan(1), size);
  }
}

template <std::size_t size>
constexpr std::integral_constant<std::size_t, size> kFixed;

}  // namespace

void gather(const std::byte* in, std::byte* out, std::vector<Axis> axes,
            std::size_t element_bytes) {
  // Last comes the axis that is densest in the output, and before it the densest in the input.
  std::ranges::sort(axes, std::greater{}, [](Axis axis) { return std::abs(axis.out_stride); });
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 0, 0});
  std::ranges::sort(axes.begin(), axes.end() - 1, std::greater{},
                    [](Axis axis) { return std::abs(axis.in_stride); });
  switch (element_bytes) {
    case 1: copy_box(in, out, axes, kFixed<1>); break;
    case 2: copy_box(in, out, axes, kFixed<2>); break;
    case 4: copy_box(in, out, axes, kFixed<4>); break;
    case 8: copy_box(in, out, axes, kFixed<8>); break;
    default: copy_box(in, out, axes, element_bytes);
  }
}

}  // namespace anyweights::kernels
