// Mixtures of experts.
#pragma once

#include "llm/architectures/decoder.h"

namespace anyweights::llm {

/// How many there are, and how many each token gets.
Settings expert_counts();
Setting expert_length(std::string_view field = "moe_intermediate_size");

/// The routing of DeepSeek V3: groups of experts, and weights that are normalized and scaled.
Settings routing();
/// With the sigmoid as its gate, or else the softmax.
Setting gating(bool is_sigmoid = true);

/// As transformers has them in memory: each kind in one tensor, the gate above the up projection.
void fused_experts(const Rules& module, std::uint64_t count, std::uint64_t width,
                   std::uint64_t inner, std::string_view gate_up = "experts.gate_up_proj",
                   std::string_view down = "experts.down_proj");
/// The same with each matrix transposed.
void transposed_experts(const Rules& module, std::uint64_t count, std::uint64_t width,
                        std::uint64_t inner);
/// One by one, or else fused.
void experts(const Rules& module, std::uint64_t count, std::uint64_t width, std::uint64_t inner,
             const Gated& names = {});

/// DeepSeek's feed-forward network: routed experts beside shared ones.
void routed_and_shared(const Config& config, const Rules& module, bool has_bias);

/// Leaves out the layers for multi-token prediction, which follow the last one.
void leave_out_draft_layers(const Config& config, const Rules& body);

}  // namespace anyweights::llm
