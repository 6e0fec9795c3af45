// What the generations of Qwen share.
#pragma once

#include "llm/architectures/experts.h"

namespace anyweights::llm {

/// These mean nothing unless `use_sliding_window` is set, and that is refused.
constexpr std::string_view kUnusedWindow = "sliding_window max_window_layers use_mrope";
constexpr const char* kQwenAliases = R"({"num_local_experts": "num_experts"})";
constexpr const char* kAllSparse = R"({"hidden_act": ["silu", "swish"], "norm_topk_prob": [true],
                                       "decoder_sparse_step": [1], "mlp_only_layers": [[], null]})";

enum class Network : std::uint8_t { dense, experts, fused_experts };

void qwen2_rules(const Config& config, const Rules& all);
void qwen3_rules(const Config& config, const Rules& all, Network network);

Settings shared_expert_sizes();
void experts_and_gated_shared(const Config& config, const Rules& module);

/// Qwen3.5 has it too.
Architecture qwen3_tower(std::string_view model_type, std::string_view usual_deep_layers = "[]");

}  // namespace anyweights::llm
