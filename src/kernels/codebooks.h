// The codebooks of the IQ1, IQ2 and IQ3 types, which are constants of the GGUF format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace anyweights::kernels {

struct Codebook {
  std::size_t run;  ///< Weights in an entry.
  std::array<float, 8> levels;
  /// Each has the index of a level for each weight, in 16 / `run` bits, the first lowest.
  std::span<const std::uint16_t> entries;

  float at(std::size_t entry, std::size_t weight) const {
    const std::size_t bits = 16 / run;
    return levels[entries[entry] >> (weight * bits) & ((1U << bits) - 1)];
  }
};

extern const Codebook kIq1;
extern const Codebook kIq2Xxs;
extern const Codebook kIq2Xs;
extern const Codebook kIq2S;
extern const Codebook kIq3Xxs;
extern const Codebook kIq3S;

}  // namespace anyweights::kernels
