#include "kernels/codes.h"

#include <algorithm>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace anyweights::kernels {
namespace {

template <unsigned bits>
void look_up_eights(const std::byte* __restrict codes, std::size_t eights,
                    const float* __restrict table, float* __restrict out) {
  for (std::size_t i = 0; i < eights; ++i) {
    const auto word = load<std::uint64_t>(codes + (i * bits), 0);
    if constexpr (bits == 4) {
      for (std::size_t k = 0; k < 4; ++k) {
        std::memcpy(&out[(8 * i) + (2 * k)], &table[2 * (word >> (8 * k) & 0xFF)], 2 * sizeof *out);
      }
    } else {
      for (std::size_t k = 0; k < 8; ++k) {
        out[(8 * i) + k] = table[word >> (bits * k) & ((1U << bits) - 1)];
      }
    }
  }
}

void scale_run(float* __restrict values, std::size_t count, GroupScales groups, std::size_t group) {
  const float zero = groups.zeros[group];
  const float scale = groups.scales[group];
  const float bias = groups.biases[group];
#pragma GCC unroll 1
  for (std::size_t i = 0; i < count; ++i) values[i] = ((values[i] - zero) * scale) + bias;
}

// A `size` other than 0 is `group_size`, and spares short groups the overhead of a loop.
template <std::size_t size>
void scale_groups(float* __restrict values, std::size_t count, std::uint64_t lead,
                  std::uint64_t group_size, GroupScales groups) {
  if constexpr (size == 1) {
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = ((values[i] - groups.zeros[i]) * groups.scales[i]) + groups.biases[i];
    }
    return;
  }
  const std::uint64_t whole = size != 0 ? size : group_size;
  std::size_t done = std::min<std::uint64_t>(count, whole - lead);
  std::size_t group = 0;
  scale_run(values, done, groups, group++);
  for (; count - done >= whole; done += whole) scale_run(values + done, whole, groups, group++);
  if (done < count) scale_run(values + done, count - done, groups, group);
}

void multiply_all(float* __restrict values, std::size_t count, const float* __restrict factors) {
  for (std::size_t i = 0; i < count; ++i) values[i] *= factors[i];
}

void scale_scattered(float* __restrict values, std::size_t count,
                     const std::int32_t* __restrict group_of, const float* __restrict zeros,
                     const float* __restrict scales) {
  for (std::size_t i = 0; i < count; ++i)
    values[i] = (values[i] - zeros[group_of[i]]) * scales[group_of[i]];
}

#ifdef __x86_64__
// Compilers look up one number at a time. These keep a table in registers, and permute it.

[[gnu::target("avx2")]] void look_up_nibbles_avx2(const std::byte* codes, std::size_t count,
                                                  const float* levels, bool high_first,
                                                  float* out) {
  const __m256 lower = _mm256_loadu_ps(levels);
  const __m256 upper = _mm256_loadu_ps(levels + 8);
  const __m256i shifts = high_first ? _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24)
                                    : _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
  for (std::size_t i = 0; i < count; i += 8) {
    const __m256i word = _mm256_set1_epi32(load<std::int32_t>(codes, i / 8));
    const __m256i code = _mm256_srlv_epi32(word, shifts);
    const __m256 is_upper = _mm256_castsi256_ps(_mm256_slli_epi32(code, 28));
    _mm256_storeu_ps(out + i, _mm256_blendv_ps(_mm256_permutevar8x32_ps(lower, code),
                                               _mm256_permutevar8x32_ps(upper, code), is_upper));
  }
}

[[gnu::target("avx512f")]] void look_up_nibbles_avx512(const std::byte* codes, std::size_t count,
                                                       const float* levels, bool high_first,
                                                       float* out) {
  constexpr __mmask16 kAll = 0xFFFF;
  const __m512 table = _mm512_loadu_ps(levels);
  for (std::size_t i = 0; i < count; i += 16) {
    const __m128i low = _mm_cvtsi64_si128(load<std::int64_t>(codes, i / 16));
    const __m128i high = _mm_srli_epi16(low, 4);
    const __m128i both = high_first ? _mm_unpacklo_epi8(high, low) : _mm_unpacklo_epi8(low, high);
    const __m512i code = _mm512_maskz_cvtepu8_epi32(kAll, both);
    _mm512_storeu_ps(out + i, _mm512_maskz_permutexvar_ps(kAll, code, table));
  }
}

// Each 16 groups take a step, so beyond this many, single loads are as fast.
constexpr std::size_t kMostPermutedGroups = 128;

// `count` is a multiple of 16.
[[gnu::target("avx512f")]] void scale_scattered_avx512(float* values, std::size_t count,
                                                       const std::int32_t* group_of,
                                                       std::size_t group_count,
                                                       GroupScales groups) {
  alignas(64) std::array<float, kMostPermutedGroups> zeros{};
  alignas(64) std::array<float, kMostPermutedGroups> scales{};
  std::copy_n(groups.zeros, group_count, zeros.begin());
  std::copy_n(groups.scales, group_count, scales.begin());
  for (std::size_t i = 0; i < count; i += 16) {
    const __m512i group = _mm512_loadu_si512(group_of + i);
    __m512 zero = _mm512_setzero_ps();
    __m512 scale = zero;
    for (std::size_t first = 0; first < group_count; first += 16) {
      const __mmask16 reached =
          _mm512_cmpge_epi32_mask(group, _mm512_set1_epi32(static_cast<int>(first)));
      zero = _mm512_mask_permutexvar_ps(zero, reached, group, _mm512_load_ps(&zeros[first]));
      scale = _mm512_mask_permutexvar_ps(scale, reached, group, _mm512_load_ps(&scales[first]));
    }
    _mm512_storeu_ps(values + i, (_mm512_loadu_ps(values + i) - zero) * scale);
  }
}
#endif

template <bool high_first>
void pack_pairs(const std::uint8_t* __restrict codes, std::size_t count,
                std::byte* __restrict out) {
  for (std::size_t i = 0; i < count / 2; ++i) {
    const auto both = load<std::uint16_t>(reinterpret_cast<const std::byte*>(codes), i);
    out[i] = static_cast<std::byte>(high_first ? both << 4 | both >> 8 : both | both >> 4);
  }
}

void pack_from_words(const std::byte* __restrict words, std::size_t count, unsigned shift,
                     std::byte* __restrict out) {
  for (std::size_t i = 0; i < count / 2; ++i) {
    out[i] = static_cast<std::byte>((load<std::uint32_t>(words, 2 * i) >> shift & 15) |
                                    (load<std::uint32_t>(words, (2 * i) + 1) >> shift & 15) << 4);
  }
}

// A shift that is not a constant would widen the lanes to 32 bits.
template <unsigned shift>
void pack_from_bytes(const std::byte* __restrict bytes, std::size_t count,
                     std::byte* __restrict out) {
  for (std::size_t i = 0; i < count / 2; ++i) {
    const auto both = static_cast<std::uint16_t>(load<std::uint16_t>(bytes, i) >> shift & 0x0F0F);
    out[i] = static_cast<std::byte>(both | both >> 4);
  }
}

template <std::size_t size>
void split_runs(std::byte* codes, std::size_t runs) {
  constexpr std::size_t kQuarter = size / 4;
  for (std::size_t run = 0; run < runs; ++run, codes += size / 2) {
    std::array<std::uint8_t, size / 2> in;
    std::memcpy(in.data(), codes, in.size());
    for (std::size_t i = 0; i < kQuarter; ++i) {
      codes[2 * i] = static_cast<std::byte>((in[i] & 15) | in[kQuarter + i] << 4);
      codes[(2 * i) + 1] = static_cast<std::byte>(in[i] >> 4 | (in[kQuarter + i] & 0xF0));
    }
  }
}

}  // namespace

CodeTable::CodeTable(std::span<const float> levels, unsigned bits, bool high_first)
    : bits_(bits), high_first_(high_first) {
  std::ranges::copy(levels, levels_.begin());
  if (bits != 4) return;
  for (std::size_t byte = 0; byte < 256; ++byte) {
    pairs_[(2 * byte) + (high_first_ ? 1 : 0)] = levels[byte & 15];
    pairs_[(2 * byte) + (high_first_ ? 0 : 1)] = levels[byte >> 4];
  }
}

void CodeTable::look_up(const std::byte* codes, std::size_t count, float* out,
                        [[maybe_unused]] Isa isa) const {
#ifdef __x86_64__
  if (bits_ == 4 && isa != Isa::baseline) {
    const auto kernel = isa == Isa::avx512 ? look_up_nibbles_avx512 : look_up_nibbles_avx2;
    return kernel(codes, count, levels_.data(), high_first_, out);
  }
#endif
  constexpr std::array kByBits = {look_up_eights<1>, look_up_eights<2>, look_up_eights<3>,
                                  look_up_eights<4>, look_up_eights<5>, look_up_eights<6>,
                                  look_up_eights<7>, look_up_eights<8>};
  kByBits.at(bits_ - 1)(codes, (count + 7) / 8, bits_ == 4 ? pairs_.data() : levels_.data(), out);
}

void apply_scales(std::span<float> values, std::uint64_t lead, std::uint64_t group_size,
                  GroupScales groups, Isa isa) {
  float* const start = values.data();
  switch (group_size) {
    case 1: return dispatch<scale_groups<1>>(isa, start, values.size(), lead, group_size, groups);
    case 16: return dispatch<scale_groups<16>>(isa, start, values.size(), lead, group_size, groups);
    case 32: return dispatch<scale_groups<32>>(isa, start, values.size(), lead, group_size, groups);
    default: return dispatch<scale_groups<0>>(isa, start, values.size(), lead, group_size, groups);
  }
}

void apply_scales(std::span<float> values, const std::int32_t* group_of,
                  [[maybe_unused]] std::size_t group_count, GroupScales groups, Isa isa) {
  std::size_t done = 0;
#ifdef __x86_64__
  if (isa == Isa::avx512 && group_count <= kMostPermutedGroups) {
    done = values.size() / 16 * 16;
    scale_scattered_avx512(values.data(), done, group_of, group_count, groups);
  }
#endif
  dispatch<scale_scattered>(isa, values.data() + done, values.size() - done, group_of + done,
                            groups.zeros, groups.scales);
}

void multiply(std::span<float> values, const float* factors, Isa isa) {
  dispatch<multiply_all>(isa, values.data(), values.size(), factors);
}

void pack_codes(std::span<const std::uint8_t> codes, unsigned bits, bool high_first, std::byte* out,
                Isa isa) {
  if (bits == 4 && high_first)
    return dispatch<pack_pairs<true>>(isa, codes.data(), codes.size(), out);
  if (bits == 4) return dispatch<pack_pairs<false>>(isa, codes.data(), codes.size(), out);
  if (bits == 8) {
    std::memcpy(out, codes.data(), codes.size());
    return;
  }
  for (std::size_t i = 0; i < codes.size() / 8; ++i) {
    std::uint64_t word = 0;
    for (std::size_t k = 0; k < 8; ++k) word |= std::uint64_t{codes[(8 * i) + k]} << (bits * k);
    for (std::size_t k = 0; k < bits; ++k) *out++ = static_cast<std::byte>(word >> (8 * k));
  }
}

void pack_nibbles_of(const std::byte* words, std::size_t word_bytes, std::size_t count,
                     unsigned shift, std::byte* out, Isa isa) {
  if (word_bytes != 1) return dispatch<pack_from_words>(isa, words, count, shift, out);
  shift == 0 ? dispatch<pack_from_bytes<0>>(isa, words, count, out)
             : dispatch<pack_from_bytes<4>>(isa, words, count, out);
}

void split_nibbles(std::span<std::byte> codes, std::size_t size, Isa isa) {
  const std::size_t runs = 2 * codes.size() / size;
  size == 16 ? dispatch<split_runs<16>>(isa, codes.data(), runs)
             : dispatch<split_runs<32>>(isa, codes.data(), runs);
}

}  // namespace anyweights::kernels
