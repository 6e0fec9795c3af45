// Codes of 1 to 8 bits, as a little-endian stream of bits, and the scales that make them numbers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/isa.h"

namespace anyweights::kernels {

/// The number that each code stands for.
class CodeTable {
 public:
  /// There is a level for each code. Only 4-bit codes may come `high_first` in their byte.
  CodeTable(std::span<const float> levels, unsigned bits, bool high_first);

  /// How many bytes `look_up` may read past the codes that it is asked for.
  static constexpr std::size_t kOverread = 16;

  /// May fill `out` up to the next multiple of 16.
  void look_up(const std::byte* codes, std::size_t count, float* out, Isa isa = best_isa()) const;

 private:
  std::array<float, 256> levels_;
  std::array<float, 512> pairs_;  // For 4 bits: the two numbers of each byte.
  unsigned bits_;
  bool high_first_;
};

/// One of each for every group: real = (level - zero) * scale + bias.
struct GroupScales {
  const float* scales;
  const float* zeros;
  const float* biases;
};

/// `values` starts `lead` elements into the first group.
void apply_scales(std::span<float> values, std::uint64_t lead, std::uint64_t group_size,
                  GroupScales groups, Isa isa = best_isa());

/// The same where each value names its group, one of `group_count`, and there are no biases.
void apply_scales(std::span<float> values, const std::int32_t* group_of, std::size_t group_count,
                  GroupScales groups, Isa isa = best_isa());

/// Multiplies each value by the factor at its place.
void multiply(std::span<float> values, const float* factors, Isa isa = best_isa());

/// Packs one code for each byte of `codes`, which are a multiple of 8.
void pack_codes(std::span<const std::uint8_t> codes, unsigned bits, bool high_first, std::byte* out,
                Isa isa = best_isa());

/// Packs the 4 bits from bit `shift` of an even `count` of words, of 1 or 4 bytes.
void pack_nibbles_of(const std::byte* words, std::size_t word_bytes, std::size_t count,
                     unsigned shift, std::byte* out, Isa isa = best_isa());

/// For each run of `size` 4-bit codes, puts the first half in the low bits of its bytes and the
/// second in the high bits, as ggml has them. `size` is 16 or 32.
void split_nibbles(std::span<std::byte> codes, std::size_t size, Isa isa = best_isa());

}  // namespace anyweights::kernels
