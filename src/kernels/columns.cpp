#include "kernels/columns.h"

#include <algorithm>
#include <array>

namespace anyweights::kernels {
namespace {

float add_row(const float* __restrict row, std::size_t count, float* __restrict sums,
              float* __restrict peaks) {
  constexpr std::size_t kWidth = 128;  // Several vectors, so that no sum waits for another.
  alignas(64) std::array<float, kWidth> totals{};
  const auto add = [&](std::size_t start, std::size_t width) {
    for (std::size_t i = 0; i < width; ++i) {
      const float square = row[start + i] * row[start + i];
      totals[i] += square;
      sums[start + i] += square;
      peaks[start + i] = square > peaks[start + i] ? square : peaks[start + i];
    }
  };
  const std::size_t whole = count - (count % kWidth);
  for (std::size_t start = 0; start < whole; start += kWidth) add(start, kWidth);
  add(whole, count % kWidth);
  for (std::size_t half = kWidth / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) totals[i] += totals[half + i];
  }
  return totals[0];
}

}  // namespace

float add_squares(std::span<const float> row, float* sums, float* peaks, Isa isa) {
  return dispatch<add_row>(isa, row.data(), row.size(), sums, peaks);
}

}  // namespace anyweights::kernels
