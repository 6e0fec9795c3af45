// What writing and restoring rotary positions share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <vector>

#include "llm/rope.h"

namespace anyweights::llm::rotary {

constexpr std::string_view kFrequencies = "rope_freqs.weight";
constexpr std::string_view kLongFactors = "rope_factors_long.weight";
constexpr std::string_view kShortFactors = "rope_factors_short.weight";
/// The tensor does not give back the four numbers that it was made from, so they are kept here.
constexpr std::string_view kLlama3Key = "anyweights.llama3_rope.v1";

constexpr std::string_view kOriginalField = "original_max_position_embeddings";
constexpr std::string_view kOriginalKey = "rope.scaling.original_context_length";
constexpr std::string_view kMagnitudeKey = "rope.scaling.attn_factor";
constexpr std::string_view kLogMultiplierKey = "rope.scaling.yarn_log_multiplier";
constexpr double kUsualTheta = 10000;
constexpr std::uint64_t kMostDimensions = 1 << 16;
/// The divisor for the frequency of a pair that is not rotated.
constexpr float kUnrotated = 1e30F;

struct Llama3 {
  double factor;
  double low;
  double high;
  double context;

  std::vector<float> divisors(double theta, std::uint64_t dimensions) const {
    std::vector<float> out;
    for (std::uint64_t i = 0; i + 1 < dimensions; i += 2) {
      const double exponent = static_cast<double>(i) / static_cast<double>(dimensions);
      const double turns = context / (2 * std::numbers::pi * std::pow(theta, exponent));
      const double kept = turns >= high ? 1 : std::max(0.0, turns - low) / (high - low);
      out.push_back(static_cast<float>(1 / (((1 - kept) / factor) + kept)));
    }
    return out;
  }
};

inline double yarn_magnitude(double factor, double strength = 1) {
  return factor <= 1 ? 1 : (0.1 * strength * std::log(factor)) + 1;
}

void restore(const Rope& support, const Stored& stored, Fields& fields);

}  // namespace anyweights::llm::rotary
