// The arithmetic of merging models. No result depends on the CPU, or on how a tensor is cut up.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "kernels/isa.h"

namespace anyweights::kernels {

using Sources = std::span<const std::span<const float>>;

/// Summed in F64, so that the mean of equal values is that value.
void weighted_sum(Sources sources, std::span<const double> weights, std::span<float> out,
                  Isa isa = best_isa());

double dot(std::span<const float> a, std::span<const float> b, Isa isa = best_isa());

/// Which of a model's differences from its base count. Magnitudes are compared by their bits.
struct Sieve {
  /// Those above this are kept, and those from `lowest` up to it are drawn by lot.
  std::int32_t highest = -1;
  std::int32_t lowest = 0;
  std::uint32_t chance = 0;  ///< Out of 2^32.
  std::uint64_t key = 0;     ///< With the index of an element, it decides the lot.
  float factor = 1;          ///< For those that are kept.

  static constexpr std::int32_t kLargest = std::numeric_limits<std::int32_t>::max();
};

/// What `sieve` leaves of `model` less `base`, whose first elements have the index `first`.
void sift(std::span<const float> model, const float* base, const Sieve& sieve, std::uint64_t first,
          float* out, Isa isa = best_isa());

double sum_of_magnitudes(std::span<const float> values, Isa isa = best_isa());

/// Counts each magnitude in the bin of its high 16 bits.
void count_high_bits(std::span<const float> values, std::uint32_t* bins);

/// The same for the low 16 bits, of those whose high bits are those of `prefix`.
void count_low_bits(std::span<const float> values, std::uint32_t prefix, std::uint32_t* bins);

/// How the differences of several models are added to their base.
struct Tally {
  std::span<const float> weights;
  std::span<const Sieve> sieves;
  bool elects = false;      ///< Only those count that have the sign of the weighted sum.
  bool normalizes = false;  ///< Divide by the weights of those that count.
  float scale = 1;
};

void add_differences(std::span<const float> base, Sources models, const Tally& tally,
                     std::uint64_t first, float* out, Isa isa = best_isa());

}  // namespace anyweights::kernels
