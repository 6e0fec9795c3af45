#include "kernels/product.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace anyweights::kernels {
namespace {

constexpr std::size_t kPanelWidth = 32;
constexpr std::size_t kFloatsInLine = 16;

struct Operands {
  const float* left;
  const float* panels;
  std::byte* out;
  std::size_t rows;
  std::size_t rank;
  std::size_t columns;
};

// The sums of `rows` rows and `across` vectors stay in registers. `width` of the columns exist.
template <class Vector, std::size_t rows, std::size_t across>
void add_tile(const Operands& all, std::size_t row, std::size_t column, std::size_t width) {
  constexpr std::size_t kLanes = sizeof(Vector) / sizeof(float);
  const float* left = all.left + (row * all.rank);
  const auto* panel = reinterpret_cast<const std::byte*>(
      all.panels + (column / kPanelWidth * kPanelWidth * all.rank) + (column % kPanelWidth));
  std::array<Vector, rows * across> sums{};
  for (std::size_t k = 0; k < all.rank; ++k, panel += kPanelWidth * sizeof(float)) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < sums.size(); ++i) {
      sums[i] += load<Vector>(panel, i % across) * left[(i / across * all.rank) + k];
    }
  }
  std::byte* const out = all.out + (((row * all.columns) + column) * sizeof(float));
  const std::size_t stride = all.columns * sizeof(float);
  if (width >= across * kLanes) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < sums.size(); ++i) {
      std::byte* const own = out + (i / across * stride);
      store(own, i % across, load<Vector>(own, i % across) + sums[i]);
    }
    return;
  }
  std::array<float, rows * across * kLanes> spilled;
#pragma GCC unroll 16
  for (std::size_t i = 0; i < sums.size(); ++i) {
    store(reinterpret_cast<std::byte*>(spilled.data()), i, sums[i]);
  }
  for (std::size_t i = 0; i < rows; ++i) {
    std::byte* const own = out + (i * stride);
    for (std::size_t j = 0; j < width; ++j) {
      store(own, j, load<float>(own, j) + spilled[(i * across * kLanes) + j]);
    }
  }
}

template <class Vector>
void add_tiles(const Operands all) {
  constexpr std::size_t kLanes = sizeof(Vector) / sizeof(float);
  constexpr std::size_t kRows = 4;
  constexpr std::size_t kRowsInBand = 16;  // More would push each other out of the cache.
  const std::size_t whole = all.rows / kRows * kRows;
  for (std::size_t top = 0; top < whole; top += kRowsInBand) {
    const std::size_t bottom = std::min(whole, top + kRowsInBand);
    for (std::size_t column = 0; column < all.columns; column += 2 * kLanes) {
      for (std::size_t row = top; row < bottom; row += kRows) {
        add_tile<Vector, kRows, 2>(all, row, column, all.columns - column);
      }
    }
  }
  for (std::size_t row = whole; row < all.rows; ++row) {
    for (std::size_t column = 0; column < all.columns; column += kPanelWidth) {
      add_tile<Vector, 1, kPanelWidth / kLanes>(all, row, column, all.columns - column);
    }
  }
}

}  // namespace

Panels::Panels(std::span<const float> matrix, std::size_t rank)
    : rank_(rank),
      columns_(matrix.size() / rank),
      values_(((columns_ + kPanelWidth - 1) / kPanelWidth * kPanelWidth * rank) + kFloatsInLine) {
  start_ = -(reinterpret_cast<std::uintptr_t>(values_.data()) / sizeof(float)) % kFloatsInLine;
  for (std::size_t column = 0; column < columns_; column += kPanelWidth) {
    for (std::size_t k = 0; k < rank; ++k) {
      std::copy_n(&matrix[(k * columns_) + column], std::min(kPanelWidth, columns_ - column),
                  &values_[start_ + (column * rank) + (k * kPanelWidth)]);
    }
  }
}

void Panels::add_product(std::span<const float> left, std::byte* out,
                         [[maybe_unused]] Isa isa) const {
  const Operands all{left.data(), &values_[start_], out, left.size() / rank_, rank_, columns_};
#ifdef __x86_64__
  if (isa == Isa::avx512) return with_avx512<add_tiles<Floats16>>(all);
  if (isa == Isa::avx2) return with_avx2<add_tiles<Floats8>>(all);
#endif
  with_baseline<add_tiles<Floats4>>(all);
}

}  // namespace anyweights::kernels
