#include "kernels/iq4_levels.h"

#include <algorithm>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace anyweights::kernels {
namespace {

using Rows = Tile::Data::Rows;

// The points midway between levels are multiples of a half, so it is enough to know a value in
// halves, rounded up.
constexpr auto kMidwaysInHalves = [] {
  std::array<int, 15> sums{};
  for (std::size_t k = 0; k < sums.size(); ++k)
    sums[k] = static_cast<int>(blocks::kIq4Levels[k] + blocks::kIq4Levels[k + 1]);
  return sums;
}();

#ifdef __x86_64__
// The line is cut into 16 cells that are 12.5 wide, so placed that none holds two of the points
// midway between levels. So all values in a cell round to one of two levels.
constexpr float kCellsPerUnit = 1 / 12.5F;
constexpr float kCellOfZero = 8.14F;
constexpr float kLastCell = 15;

// For each cell, the lower level (0) or the upper one (1).
template <class T>
constexpr std::array<T, 16> levels_of_cells(std::size_t side) {
  constexpr std::size_t kEmptyCell = 3;  // It has no midway point.
  std::array<T, 16> levels{};
  for (std::size_t cell = 0; cell < levels.size(); ++cell)
    levels[cell] = static_cast<T>(blocks::kIq4Levels[cell - (cell > kEmptyCell) + side]);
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

using Bytes32 = std::uint8_t __attribute__((vector_size(32)));
using Shorts16 = std::int16_t __attribute__((vector_size(32)));

template <std::size_t side>
[[gnu::target("avx2")]] __m256i levels_in(__m256i cells) {
  constexpr auto kTable = std::bit_cast<__m128i>(levels_of_cells<std::int8_t>(side));
  return _mm256_shuffle_epi8(_mm256_set_m128i(kTable, kTable), cells);
}

[[gnu::target("avx2")]] __m256i halves_of_8(const float* values, __m256 twice) {
  constexpr float kMost = 2 * blocks::kIq4Levels.back();
  const __m256 halves = _mm256_min_ps(_mm256_set1_ps(kMost), _mm256_loadu_ps(values) * twice);
  return _mm256_cvtps_epi32(_mm256_ceil_ps(halves));
}

[[gnu::target("avx2")]] __m256i halves_of_16(const float* values, const float* twice) {
  constexpr auto kLeast = static_cast<std::int16_t>(2 * blocks::kIq4Levels.front());
  const __m256i halves = _mm256_packs_epi32(halves_of_8(values, _mm256_loadu_ps(twice)),
                                            halves_of_8(values + 8, _mm256_loadu_ps(twice + 8)));
  return _mm256_max_epi16(halves, _mm256_set1_epi16(kLeast));
}

[[gnu::target("avx2")]] __m256i cells_of(__m256i halves) {
  constexpr std::int16_t kFirstCellStarts = -216;
  constexpr std::int16_t kPerHalf = 2622;  // 1/25, in units of 2^-16.
  return _mm256_mulhi_epi16(__m256i(Shorts16(halves) - kFirstCellStarts),
                            _mm256_set1_epi16(kPerHalf));
}

// Takes four bytes of each half of `bytes`, which undoes the order that packing gave them.
template <int first>
[[gnu::target("avx2")]] void store_as_floats(__m256i bytes, float* out) {
  const auto to_top = [](int byte) { return ((first + byte) << 24) | 0x808080; };
  const __m128i places = _mm_setr_epi32(to_top(0), to_top(1), to_top(2), to_top(3));
  const __m256i tops = _mm256_shuffle_epi8(bytes, _mm256_set_m128i(places, places));
  _mm256_storeu_ps(out, _mm256_cvtepi32_ps(_mm256_srai_epi32(tops, 24)));
}

// AVX2 looks up bytes, so this works on 32 at once. A value is near the midway point of its cell,
// so the low bytes of the two give the sign of their difference.
[[gnu::target("avx2")]] void round_by_32(const Rows& values, const Lanes& factors, Rows& levels) {
  const __m256i low_byte = _mm256_set1_epi16(0xFF);
  alignas(32) Lanes twice;
  for (std::size_t lane = 0; lane < kLanes; ++lane) twice[lane] = 2 * factors[lane];
  for (std::size_t lane = 0; lane < kLanes; lane += 32) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const __m256i first = halves_of_16(&values[i][lane], &twice[lane]);
      const __m256i second = halves_of_16(&values[i][lane + 16], &twice[lane + 16]);
      const __m256i cells = _mm256_min_epu8(_mm256_packus_epi16(cells_of(first), cells_of(second)),
                                            _mm256_set1_epi8(static_cast<char>(kLastCell)));
      const __m256i halves = _mm256_packus_epi16(first & low_byte, second & low_byte);
      const __m256i lower = levels_in<0>(cells);
      const __m256i upper = levels_in<1>(cells);
      const auto to_midway = __m256i(Bytes32(lower) + Bytes32(upper) - Bytes32(halves));
      const __m256i nearest = _mm256_blendv_epi8(lower, upper, to_midway);
      store_as_floats<0>(nearest, &levels[i][lane]);
      store_as_floats<4>(nearest, &levels[i][lane + 8]);
      store_as_floats<8>(nearest, &levels[i][lane + 16]);
      store_as_floats<12>(nearest, &levels[i][lane + 24]);
    }
  }
}
#endif

// The halves above zero and those below each fit a byte, and bytes compare fastest.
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
  if (isa == Isa::avx2) return round_by_32(values, factors, levels);
#endif
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (std::size_t lane = 0; lane < kLanes; ++lane)
      levels[i][lane] = nearest_level<true>(values[i][lane] * factors[lane], {});
  }
}

}  // namespace anyweights::kernels
