#include "kernels/iq4_levels.h"

#include <algorithm>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace anyweights::kernels {
namespace {

using Rows = Tile::Data::Rows;

#ifdef __x86_64__
// The line is cut into 16 cells that are 12.5 wide, so placed that none holds two of the points
// midway between levels. So all values in a cell round to one of two levels.
constexpr float kCellsPerUnit = 1 / 12.5F;
constexpr float kCellOfZero = 8.14F;
constexpr float kLastCell = 15;

// For each cell, the lower level (0) or the upper one (1), less `base`.
template <class T>
constexpr std::array<T, 16> levels_of_cells(std::size_t side, float base = 0) {
  constexpr std::size_t kEmptyCell = 3;  // It has no midway point.
  std::array<T, 16> levels{};
  for (std::size_t cell = 0; cell < levels.size(); ++cell)
    levels[cell] = static_cast<T>(blocks::kIq4Levels[cell - (cell > kEmptyCell) + side] - base);
  return levels;
}

[[gnu::target("avx512f")]] void round_by_16(const Rows& values, const Lanes& factors,
                                            Rows& levels) {
  constexpr __mmask16 kAll = 0xFFFF;  // Without a mask, g++ 12 warns of its own header.
  const __m512 lower = _mm512_loadu_ps(levels_of_cells<float>(0).data());
  const __m512 upper = _mm512_loadu_ps(levels_of_cells<float>(1).data());
  const __m512 midway = (lower + upper) / 2;
  for (std::size_t lane = 0; lane < kLanes; lane += 16) {
    const __m512 factor = _mm512_loadu_ps(&factors[lane]);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const __m512 x = _mm512_loadu_ps(&values[i][lane]) * factor;
      __m512 place = (x * kCellsPerUnit) + kCellOfZero;
      place = _mm512_maskz_max_ps(kAll, place, _mm512_setzero_ps());
      place = _mm512_maskz_min_ps(kAll, place, _mm512_set1_ps(kLastCell));
      const __m512i cell = _mm512_maskz_cvtps_epi32(kAll, place);
      const __m512 below = _mm512_maskz_permutexvar_ps(kAll, cell, lower);
      const __mmask16 is_above =
          _mm512_cmp_ps_mask(x, _mm512_maskz_permutexvar_ps(kAll, cell, midway), _CMP_GT_OQ);
      _mm512_storeu_ps(&levels[i][lane], _mm512_mask_permutexvar_ps(below, is_above, cell, upper));
    }
  }
}

// AVX2 looks up bytes. The three high bytes of each cell number are zero, and so must be what they
// find: the table counts from its first level.
template <std::size_t side>
[[gnu::target("avx2")]] __m256 level_of(__m256i cells) {
  constexpr float kFirst = blocks::kIq4Levels[side];
  constexpr auto kTable = std::bit_cast<__m128i>(levels_of_cells<std::uint8_t>(side, kFirst));
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(_mm256_set_m128i(kTable, kTable), cells)) + kFirst;
}

[[gnu::target("avx2")]] void round_by_8(const Rows& values, const Lanes& factors, Rows& levels) {
  for (std::size_t lane = 0; lane < kLanes; lane += 8) {
    const __m256 factor = _mm256_loadu_ps(&factors[lane]);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const __m256 x = _mm256_loadu_ps(&values[i][lane]) * factor;
      const __m256 place = _mm256_max_ps((x * kCellsPerUnit) + kCellOfZero, _mm256_setzero_ps());
      const __m256i cell = _mm256_cvtps_epi32(_mm256_min_ps(place, _mm256_set1_ps(kLastCell)));
      const __m256 lower = level_of<0>(cell);
      const __m256 upper = level_of<1>(cell);
      _mm256_storeu_ps(&levels[i][lane], x + x > lower + upper ? upper : lower);
    }
  }
}
#endif

constexpr auto kMidwaysInHalves = [] {
  std::array<int, 15> sums{};
  for (std::size_t k = 0; k < sums.size(); ++k)
    sums[k] = static_cast<int>(blocks::kIq4Levels[k] + blocks::kIq4Levels[k + 1]);
  return sums;
}();

// The points midway between levels are multiples of a half, so it is enough to know a value in
// halves, rounded up. Those above zero and those below each fit a byte, and bytes compare fastest.
void code_all(const float* __restrict weights, const Lanes* __restrict scales, Levels range,
              std::uint8_t* __restrict codes) {
  alignas(64) Lanes factors;
  for (std::size_t lane = 0; lane < kLanes; ++lane) factors[lane] = 2 * inverse_of((*scales)[lane]);
  alignas(64) std::array<std::int16_t, kLanes * kLargestGroup> halves;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 1
    for (std::size_t i = lane * kLargestGroup; i < (lane + 1) * kLargestGroup; ++i) {
      const float value = limited(weights[i] * factors[lane], 2 * range.lowest, 2 * range.highest);
      const auto whole = static_cast<std::int32_t>(value);
      halves[i] = static_cast<std::int16_t>(whole + (value > static_cast<float>(whole) ? 1 : 0));
    }
  }
  alignas(64) std::array<std::array<std::int8_t, halves.size()>, 2> sides;
  for (std::size_t i = 0; i < halves.size(); ++i) {
    sides[0][i] = static_cast<std::int8_t>(std::min<std::int16_t>(halves[i], 0) + 127);
    sides[1][i] = static_cast<std::int8_t>(std::max<std::int16_t>(halves[i], 0) - 128);
  }
  using Bytes = std::int8_t __attribute__((vector_size(16)));
  for (std::size_t i = 0; i < halves.size() / sizeof(Bytes); ++i) {
    Bytes passed{};
#pragma GCC unroll 16
    for (const int midway : kMidwaysInHalves) {
      const auto bound = static_cast<std::int8_t>(midway < 0 ? midway + 127 : midway - 128);
      const auto* side = reinterpret_cast<const std::byte*>(sides[midway < 0 ? 0 : 1].data());
      passed -= load<Bytes>(side, i) > bound;
    }
    store(reinterpret_cast<std::byte*>(codes), i, passed);
  }
}

}  // namespace

void code_as_iq4(const float* weights, const Lanes& scales, Levels range, std::uint8_t* codes,
                 Isa isa) {
  dispatch<code_all>(isa, weights, &scales, range, codes);
}

void round_to_iq4(const Rows& values, const Lanes& factors, Rows& levels,
                  [[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return round_by_16(values, factors, levels);
  if (isa == Isa::avx2) return round_by_8(values, factors, levels);
#endif
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (std::size_t lane = 0; lane < kLanes; ++lane)
      levels[i][lane] = nearest_level<true>(values[i][lane] * factors[lane], {});
  }
}

}  // namespace anyweights::kernels
