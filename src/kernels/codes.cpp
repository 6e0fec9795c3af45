#include "kernels/codes.h"

#include <algorithm>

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

CodeTable::CodeTable(std::span<const float> levels, unsigned bits, bool high_first) : bits_(bits) {
  if (bits != 4) {
    std::ranges::copy(levels, table_.begin());
    return;
  }
  for (std::size_t byte = 0; byte < 256; ++byte) {
    table_[(2 * byte) + (high_first ? 1 : 0)] = levels[byte & 15];
    table_[(2 * byte) + (high_first ? 0 : 1)] = levels[byte >> 4];
  }
}

void CodeTable::look_up(const std::byte* codes, std::size_t count, float* out) const {
  constexpr std::array kByBits = {look_up_eights<1>, look_up_eights<2>, look_up_eights<3>,
                                  look_up_eights<4>, look_up_eights<5>, look_up_eights<6>,
                                  look_up_eights<7>, look_up_eights<8>};
  kByBits.at(bits_ - 1)(codes, (count + 7) / 8, table_.data(), out);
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

void apply_scales(std::span<float> values, const std::int32_t* group_of, GroupScales groups) {
  dispatch<scale_scattered>(best_isa(), values.data(), values.size(), group_of, groups.zeros,
                            groups.scales);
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
