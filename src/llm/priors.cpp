#include "llm/priors.h"

#include <algorithm>
#include <array>

#include "core/names.h"
#include "llm/importance.h"
#include "llm/keys.h"
#include "views/blocks.h"
#include "views/combined.h"

namespace anyweights::llm {
namespace {

struct RolePrior {
  std::string_view names;
  /// For the first layer, each third of the layers, and the last layer; times the number of layers.
  std::array<double, 5> by_depth;
};

// From bench/priors.py: the geometric means of gpt2, distilgpt2, SmolVLM-256M and the three sizes
// of SmolLM2. The first name in a row was measured, and the others play the same part.
constexpr auto kRolePriors = std::to_array<RolePrior>({
    {"attn_q attn_q_b attn_gate", {0.12, 1.1, 1.7, 1.1, 0.32}},
    {"attn_k attn_k_b", {0.12, 1, 1.8, 1.1, 0.45}},
    {"attn_v attn_v_b", {1.8, 4.5, 3.3, 1.9, 1.6}},
    {"attn_qkv attn_kv_b", {1.1, 2.6, 3.1, 1.7, 1.1}},
    {"attn_output", {1.3, 0.74, 0.86, 0.69, 1}},
    {"ffn_gate ffn_gate_exps ffn_gate_shexp", {2.8, 1.8, 1.5, 1.6, 13}},
    {"ffn_up ffn_up_exps ffn_up_shexp", {3.7, 2.3, 2.3, 2.1, 13}},
    {"ffn_down ffn_down_exps ffn_down_shexp", {5.4, 2, 1.5, 2, 15}},
});
constexpr double kOfEmbedding = 1.1;
constexpr double kOfHead = 6.4;
// A matrix of no known role is taken to matter somewhat more than most.
constexpr double kOfOthers = 4;
// Errors in the logits cost half their variance under the model's predictions, and those give the
// likeliest tokens about three tenths.
constexpr double kOfLogits = 0.35;
// With no importance matrix, the errors of these matrices are larger than they seem, since their
// weights tell little of their inputs. This factor and the next were tuned on SmolLM2-1.7B.
constexpr std::string_view kPoorlyGuessed = "attn_v attn_output ffn_down";
constexpr double kOfPoorGuess = 1.3;
// Early outsize neurons write huge values, whose errors the norms hide. Those of the last third
// take the values back, and their errors reach the logits.
constexpr double kOfLateOutsize = 4;

std::string_view role_of(std::string_view name) {
  name = name.substr(0, name.rfind('.'));
  return name.substr(name.rfind('.') + 1);
}

}  // namespace

Priors::Priors(const Checkpoint& model, GuessedImportance guessed)
    : layers_(std::max<std::uint64_t>(1, own_count(model.metadata, "block_count").value_or(1))),
      is_tied_(std::ranges::count(model.tensors, kOutput, &Tensor::name) == 0),
      guessed_(std::move(guessed)) {
  constexpr std::uint64_t kWidest = 1 << 20;
  const auto norm = std::ranges::find(model.tensors, "output_norm.weight", &Tensor::name);
  if (norm == model.tensors.end() || !is_real(norm->dtype)) return;
  const BytesPtr floats = as_floats(*norm).data;
  if (floats->absence() == nullptr && floats->size() <= kWidest) gains_ = all_floats(*floats);
}

Prior Priors::of(const Tensor& matrix) const {
  const std::string& name = matrix.name;
  if (name == kOutput || name == kEmbedding) {
    Prior prior{name == kEmbedding ? kOfEmbedding : 0};
    if (name == kEmbedding && !is_tied_) return prior;
    // The inputs of the head come from the last norm. Where its gain is large, what it gets
    // tends to be large too, so the gain counts twice.
    double power = 0;
    for (const float gain : gains_) {
      power += gain * gain;
      prior.importance.push_back(gain * gain * gain * gain);
    }
    if (const auto guess = guessed_.columns.find(name);
        guess != guessed_.columns.end() && guess->second.size() == gains_.size())
      std::ranges::transform(prior.importance, guess->second, prior.importance.begin(),
                             std::multiplies());
    const bool fits = matrix.shape.size() == 2 && gains_.size() == matrix.shape[1] && power > 0;
    prior.importance = fits ? normalized(prior.importance, gains_.size()) : std::vector<float>();
    if (prior.importance.empty()) return {prior.of_relative_error + kOfHead};
    prior.of_error = kOfLogits * power;
    return prior;
  }
  const auto layers = static_cast<double>(layers_);
  const std::uint64_t layer = layer_of(name);
  const std::size_t depth = layer == 0 ? 0 : layer >= layers_ - 1 ? 4 : 1 + (3 * layer / layers_);
  Prior prior{kOfOthers / layers};
  for (const RolePrior& role : kRolePriors) {
    if (has_word(role.names, role_of(name))) prior = {role.by_depth[depth] / layers};
  }
  if (const auto guess = guessed_.columns.find(name); guess != guessed_.columns.end())
    prior.importance = guess->second;
  if (!prior.importance.empty() && has_word(kPoorlyGuessed, role_of(name)))
    prior.of_relative_error *= kOfPoorGuess;
  if (depth == 3 && guessed_.feed_outsize_neurons.contains(name))
    prior.of_relative_error *= kOfLateOutsize;
  return prior;
}

}  // namespace anyweights::llm
