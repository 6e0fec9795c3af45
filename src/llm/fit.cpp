#include "llm/fit.h"

#include <algorithm>
#include <array>
#include <queue>

#include "views/blocks.h"

namespace anyweights::llm {
namespace {

// The ternary types are for ternary models, and few of llama.cpp's backends run them.
constexpr auto kTypesToTry = std::to_array<DType>(
    {DType::IQ1_S, DType::IQ1_M, DType::IQ2_XXS, DType::IQ2_XS, DType::IQ2_S, DType::Q2_K,
     DType::IQ3_XXS, DType::Q3_K, DType::IQ3_S, DType::IQ4_XS, DType::IQ4_NL, DType::Q4_K,
     DType::Q4_1, DType::Q5_0, DType::Q5_K, DType::Q5_1, DType::Q6_K, DType::Q8_0, DType::F16});

constexpr auto kSlow = std::to_array({DType::IQ1_M, DType::IQ2_XXS, DType::IQ2_XS, DType::IQ2_S});
constexpr auto kNextToSlow = std::to_array({DType::IQ1_S, DType::Q2_K, DType::IQ3_XXS});

struct Upgrade {
  double gain;  // For each byte.
  std::size_t tensor;
  std::size_t type;

  auto operator<=>(const Upgrade&) const = default;
};

}  // namespace

std::vector<DType> types_to_try(const Tensor& tensor, bool with_slow) {
  const bool is_kept =
      is_block_type(tensor.dtype) || tensor.dtype == DType::F16 || tensor.dtype == DType::BF16;
  const DType whole = is_kept ? tensor.dtype : DType::F32;
  std::vector<DType> types;
  for (const DType dtype : kTypesToTry) {
    if (!with_slow && std::ranges::count(kSlow, dtype) > 0) continue;
    if (tensor.shape.back() % info(dtype).block_elements == 0 &&
        byte_count(dtype, tensor.shape) < byte_count(whole, tensor.shape))
      types.push_back(dtype);
  }
  types.push_back(whole);
  return types;
}

bool is_next_to_slow(DType dtype) { return std::ranges::count(kNextToSlow, dtype) > 0; }

// Greedy: takes the upgrade that gains most per byte, until none fits. Except in the last few
// steps, that equals putting a price on bytes and taking the cheapest type for each tensor.
std::vector<std::size_t> best_within(std::span<const Costs> costs, std::uint64_t bytes) {
  std::vector<std::size_t> chosen(costs.size());
  for (std::size_t i = 0; i < costs.size(); ++i) {
    const std::vector<TypeCost>& types = costs[i].types;
    if (types.empty()) continue;
    const auto smallest = std::ranges::min_element(
        types, {}, [](const TypeCost& type) { return std::pair(type.bytes, type.divergence); });
    chosen[i] = static_cast<std::size_t>(smallest - types.begin());
    bytes -= std::min(bytes, smallest->bytes);
  }
  std::priority_queue<Upgrade> upgrades;
  const auto offer = [&](std::size_t tensor) {
    const std::vector<TypeCost>& types = costs[tensor].types;
    Upgrade best{0, tensor, 0};
    for (std::size_t i = 0; i < types.size(); ++i) {
      const TypeCost& now = types[chosen[tensor]];
      if (types[i].bytes <= now.bytes || types[i].bytes - now.bytes > bytes) continue;
      const double gain =
          (now.divergence - types[i].divergence) / static_cast<double>(types[i].bytes - now.bytes);
      if (gain > best.gain) best = {gain, tensor, i};
    }
    if (best.gain > 0) upgrades.push(best);
  };
  for (std::size_t i = 0; i < costs.size(); ++i) offer(i);
  while (!upgrades.empty()) {
    const Upgrade next = upgrades.top();
    upgrades.pop();
    const std::vector<TypeCost>& types = costs[next.tensor].types;
    if (const std::uint64_t more = types[next.type].bytes - types[chosen[next.tensor]].bytes;
        more <= bytes) {
      bytes -= more;
      chosen[next.tensor] = next.type;
    }
    offer(next.tensor);
  }
  return chosen;
}

}  // namespace anyweights::llm
