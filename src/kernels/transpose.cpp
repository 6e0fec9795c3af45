#include "kernels/transpose.h"

#include <algorithm>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace anyweights::kernels {
namespace {

// Each function transposes squares of 4 by 4, since shuffles within 128 bits are the fast ones. The
// loads put those squares side by side.
void transpose_4_rows(const float* in, std::size_t stride, std::span<Lanes> columns,
                      std::size_t lane) {
  for (std::size_t i = 0; i < columns.size(); i += 4) {
    const auto row = [&](std::size_t k) {
      return load<Floats4>(reinterpret_cast<const std::byte*>(in + (k * stride) + i), 0);
    };
    const auto low = [](Floats4 a, Floats4 b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
    const auto high = [](Floats4 a, Floats4 b) {
      return __builtin_shufflevector(a, b, 2, 6, 3, 7);
    };
    const auto put = [&](std::size_t k, Floats4 column) {
      std::memcpy(&columns[i + k][lane], &column, sizeof column);
    };
    const std::array mixed = {low(row(0), row(2)), low(row(1), row(3)), high(row(0), row(2)),
                              high(row(1), row(3))};
    put(0, low(mixed[0], mixed[1]));
    put(1, high(mixed[0], mixed[1]));
    put(2, low(mixed[2], mixed[3]));
    put(3, high(mixed[2], mixed[3]));
  }
}

#ifdef __x86_64__
[[gnu::target("avx2")]] void transpose_8_rows(const float* in, std::size_t stride,
                                              std::span<Lanes> columns, std::size_t lane) {
  for (std::size_t i = 0; i < columns.size(); i += 4, in += 4) {
    const __m256 a = _mm256_loadu2_m128(in + (4 * stride), in);
    const __m256 b = _mm256_loadu2_m128(in + (5 * stride), in + stride);
    const __m256 c = _mm256_loadu2_m128(in + (6 * stride), in + (2 * stride));
    const __m256 d = _mm256_loadu2_m128(in + (7 * stride), in + (3 * stride));
    const __m256 low_ac = _mm256_unpacklo_ps(a, c);
    const __m256 low_bd = _mm256_unpacklo_ps(b, d);
    const __m256 high_ac = _mm256_unpackhi_ps(a, c);
    const __m256 high_bd = _mm256_unpackhi_ps(b, d);
    _mm256_storeu_ps(&columns[i][lane], _mm256_unpacklo_ps(low_ac, low_bd));
    _mm256_storeu_ps(&columns[i + 1][lane], _mm256_unpackhi_ps(low_ac, low_bd));
    _mm256_storeu_ps(&columns[i + 2][lane], _mm256_unpacklo_ps(high_ac, high_bd));
    _mm256_storeu_ps(&columns[i + 3][lane], _mm256_unpackhi_ps(high_ac, high_bd));
  }
}
#endif

void transpose_band(const float* values, std::size_t stride, std::size_t rows,
                    std::span<Lanes> columns, [[maybe_unused]] Isa isa) {
  std::size_t lane = 0;
#ifdef __x86_64__
  for (; isa != Isa::baseline && lane + 8 <= rows; lane += 8)
    transpose_8_rows(values + (lane * stride), stride, columns, lane);
#endif
  for (; lane + 4 <= rows; lane += 4)
    transpose_4_rows(values + (lane * stride), stride, columns, lane);
  for (; lane < kLanes; ++lane) {
    for (std::size_t i = 0; i < columns.size(); ++i)
      columns[i][lane] = lane < rows ? values[(lane * stride) + i] : 0;
  }
}

}  // namespace

void transpose(const float* values, std::size_t stride, std::size_t rows, std::span<Lanes> columns,
               Isa isa) {
  constexpr std::size_t kBand = 32;  // So many columns stay in the first cache while they fill.
  for (std::size_t i = 0; i < columns.size(); i += kBand) {
    transpose_band(values + i, stride, rows,
                   columns.subspan(i, std::min(kBand, columns.size() - i)), isa);
  }
}

}  // namespace anyweights::kernels
