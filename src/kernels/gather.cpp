#include "kernels/gather.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

namespace anyweights::kernels {
namespace {

constexpr std::int64_t kVectorBytes = 16;
constexpr std::int64_t kLineBytes = 64;

using Vector = std::uint8_t __attribute__((vector_size(kVectorBytes)));

// The elements of one half of `a` and of `b`, in turns.
template <int size, int half, int... byte>
Vector interleaved(Vector a, Vector b, std::integer_sequence<int, byte...> /*bytes*/) {
  return __builtin_shufflevector(a, b,
                                 ((byte / size % 2 * kVectorBytes) + (half * kVectorBytes / 2) +
                                  (byte / size / 2 * size) + (byte % size))...);
}

// Transposes a square whose rows are one vector each.
template <int size>
void transpose_vectors(const std::byte* in, std::int64_t in_stride, std::byte* out,
                       std::int64_t out_stride) {
  constexpr int kSide = kVectorBytes / size;
  constexpr auto kBytes = std::make_integer_sequence<int, kVectorBytes>();
  std::array<Vector, kSide> rows;
  for (int i = 0; i < kSide; ++i) std::memcpy(&rows[i], in + (i * in_stride), kVectorBytes);
  for (int mixed = 1; mixed < kSide; mixed *= 2) {
    const std::array<Vector, kSide> before = rows;
    for (int i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = interleaved<size, 0>(before[i], before[i + (kSide / 2)], kBytes);
      rows[(2 * i) + 1] = interleaved<size, 1>(before[i], before[i + (kSide / 2)], kBytes);
    }
  }
  for (int i = 0; i < kSide; ++i) std::memcpy(out + (i * out_stride), &rows[i], kVectorBytes);
}

// The same for rows of a cache line. Strides are often powers of two, which make lines push each
// other out of the cache, so each is visited once.
template <int size>
void transpose_lines(const std::byte* in, std::int64_t in_stride, std::byte* out,
                     std::int64_t out_stride) {
  constexpr std::int64_t kSide = kLineBytes / size;
  std::array<std::array<std::byte, kLineBytes>, kSide> lines;
  for (std::int64_t i = 0; i < kSide; i += kVectorBytes / size) {
    for (std::int64_t j = 0; j < kSide; j += kVectorBytes / size) {
      transpose_vectors<size>(in + (i * in_stride) + (j * size), in_stride, &lines[j][i * size],
                              kLineBytes);
    }
  }
  for (std::int64_t j = 0; j < kSide; ++j) {
    std::memcpy(out + (j * out_stride), lines[j].data(), kLineBytes);
  }
}

// `Size` is a std::integral_constant for the usual sizes, which turns each memcpy into one move.
template <class Size>
void copy_tile(const std::byte* in, std::byte* out, Axis rows, Axis columns, Size size) {
  const auto bytes = static_cast<std::int64_t>(size);
  if constexpr (std::is_class_v<Size>) {
    if (rows.in_stride == bytes && columns.out_stride == bytes &&
        rows.count * bytes == kLineBytes && columns.count == rows.count) {
      return transpose_lines<Size::value>(in, columns.in_stride, out, rows.out_stride);
    }
  }
  for (std::int64_t row = 0; row < rows.count; ++row) {
    for (std::int64_t column = 0; column < columns.count; ++column) {
      std::memcpy(out + (row * rows.out_stride) + (column * columns.out_stride),
                  in + (row * rows.in_stride) + (column * columns.in_stride), size);
    }
  }
}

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
  const std::int64_t side = std::max<std::int64_t>(kLineBytes / bytes, 8);
  const auto part = [&](Axis axis, std::int64_t first) {
    return Axis{std::min(side, axis.count - first), axis.in_stride, axis.out_stride};
  };
  for (std::int64_t top = 0; top < rows.count; top += side) {
    for (std::int64_t left = 0; left < columns.count; left += side) {
      copy_tile(in + (top * rows.in_stride) + (left * columns.in_stride),
                out + (top * rows.out_stride) + (left * columns.out_stride), part(rows, top),
                part(columns, left), size);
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
