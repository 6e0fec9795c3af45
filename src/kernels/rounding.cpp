#include "kernels/rounding.h"

#include <algorithm>

#include "kernels/levels.h"

namespace anyweights::kernels {
namespace {

// Magnitudes are compared as integers, which may be reduced in any order, and keep a NaN.
void raise_runs(const float* __restrict weights, std::size_t count, std::size_t run,
                float* __restrict largest) {
  for (std::size_t start = 0; start < count; start += run, ++largest) {
    auto most = std::bit_cast<std::int32_t>(*largest);
    const std::size_t end = std::min(count, start + run);
    for (std::size_t i = start; i < end; ++i) {
      most = std::max(most, std::bit_cast<std::int32_t>(weights[i]) & 0x7FFFFFFF);
    }
    *largest = std::bit_cast<float>(most);
  }
}

constexpr std::size_t kBatch = 1024;

// For groups that are too short to be worth a loop and a division each.
void steps_by_16(const float* __restrict weights, std::size_t count, const float* __restrict scales,
                 float divisor, float* __restrict steps) {
  std::array<float, kBatch / 16> inverses;
  for (std::size_t group = 0; group < count / 16; ++group)
    inverses[group] = divisor / scales[group];
  for (std::size_t group = 0; group < count / 16; ++group, weights += 16, steps += 16) {
#pragma GCC unroll 1
    for (std::size_t i = 0; i < 16; ++i) steps[i] = weights[i] * inverses[group];
  }
}

// In two loops, since the second is fast only over more weights than a small group has.
template <Codes codes>
void round_groups(const Rounding* rounding, const float* __restrict weights, std::size_t count,
                  std::size_t group_size, Grids grids, std::uint8_t* __restrict out) {
  const Levels levels = levels_of(*rounding);
  const bool is_by_16 = codes == Codes::fp4 && group_size == 16 && count % 16 == 0;
  alignas(64) std::array<float, kBatch> steps;
  for (std::size_t start = 0; start < count; start += kBatch) {
    const std::size_t end = std::min(count, start + kBatch);
    if (is_by_16) {
      steps_by_16(weights + start, end - start, grids.scales + (start / 16), rounding->divisor,
                  steps.data());
    }
    for (std::size_t at = start, group = start / group_size; at < end && !is_by_16; ++group) {
      const float inverse = rounding->divisor / grids.scales[group];
      const float bias = codes == Codes::affine ? grids.biases[group] : 0;
      const std::size_t stop = std::min(end, (group + 1) * group_size);
      for (std::size_t i = at; i < stop; ++i) steps[i - start] = (weights[i] - bias) * inverse;
      at = stop;
    }
    for (std::size_t i = start; i < end; ++i) {
      out[i] = static_cast<std::uint8_t>(nearest_code<codes>(steps[i - start], levels));
    }
  }
}

}  // namespace

void raise_to_largest(std::span<const float> weights, std::size_t run, float* largest, Isa isa) {
  dispatch<raise_runs>(isa, weights.data(), weights.size(), run, largest);
}

float spanning_scale(const Rounding& rounding, float largest) {
  const float exact =
      std::max(largest / levels_of(rounding).highest, least_scale(rounding.scale_type));
  return stored_as(rounding.scale_type, exact, true);
}

void round_to_codes(const Rounding& rounding, std::span<const float> weights,
                    std::size_t group_size, Grids grids, std::uint8_t* codes, Isa isa) {
  const auto with = [&]<Codes kind> {
    dispatch<round_groups<kind>>(isa, &rounding, weights.data(), weights.size(), group_size, grids,
                                 codes);
  };
  switch (rounding.codes) {
    case Codes::centred: return with.operator()<Codes::centred>();
    case Codes::affine: return with.operator()<Codes::affine>();
    case Codes::int8: return with.operator()<Codes::int8>();
    case Codes::fp8: return with.operator()<Codes::fp8>();
    case Codes::fp4: return with.operator()<Codes::fp4>();
    case Codes::nf4: return with.operator()<Codes::nf4>();
  }
}

}  // namespace anyweights::kernels
