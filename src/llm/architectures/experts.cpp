#include "llm/architectures/experts.h"

#include <fmt/format.h>

#include <algorithm>

namespace anyweights::llm {
namespace {

// Choosing all the groups is the same as having none, and llama.cpp takes only the latter.
void write_groups(const Config& config, Header& header) {
  std::uint64_t groups = config.count_or_zero("n_group");
  std::uint64_t used = config.count_or_zero("topk_group");
  if (groups <= 1 || used == groups) groups = used = 1;
  const std::uint64_t all = config.count("num_local_experts");
  config.require(all % groups == 0 && all > groups, "n_group");
  config.require(used > 0 && used <= groups, "topk_group");
  header.set_count("expert_group_count", groups);
  header.set_count("expert_group_used_count", used);
}

void restore_groups(const Stored& stored, Fields& fields) {
  fields.set_count("n_group", stored.count("expert_group_count").value_or(1));
  fields.set_count("topk_group", stored.count("expert_group_used_count").value_or(1));
}

}  // namespace

Settings expert_counts() {
  return {count("expert_count", "num_local_experts"),
          count("expert_used_count", "num_experts_per_tok"),
          {[](const Config& config, Header&) {
            config.require(config.count("num_experts_per_tok") <= config.count("num_local_experts"),
                           "num_experts_per_tok");
          }}};
}

Setting expert_length(std::string_view field) { return count("expert_feed_forward_length", field); }

Settings routing() {
  return {count("expert_shared_count", "n_shared_experts"),
          real("expert_weights_scale", "routed_scaling_factor", 1),
          flag("expert_weights_norm", "norm_topk_prob"),
          {write_groups, restore_groups}};
}

Setting gating(bool is_sigmoid) { return fixed_count("expert_gating_func", is_sigmoid ? 2 : 1); }

void fused_experts(const Rules& module, std::uint64_t count, std::uint64_t width,
                   std::uint64_t inner, std::string_view gate_up, std::string_view down) {
  module.split(gate_up, {count, 2 * inner, width}, 1,
               {{"ffn_gate_exps.weight", inner}, {"ffn_up_exps.weight", inner}});
  module.add("ffn_down_exps.weight", down, {count, width, inner});
}

void transposed_experts(const Rules& module, std::uint64_t count, std::uint64_t width,
                        std::uint64_t inner) {
  module.split("experts.gate_up_proj", {count, width, 2 * inner}, 1,
               {{"ffn_gate_exps.weight", inner}, {"ffn_up_exps.weight", inner}}, {transposed()});
  module.add("ffn_down_exps.weight", "experts.down_proj", {count, inner, width}, {transposed()});
}

void experts(const Rules& module, std::uint64_t count, std::uint64_t width, std::uint64_t inner,
             const Gated& names) {
  const Rules each = module.under("", "experts.*.");
  each.weight("ffn_gate_exps", names.gate, {count, inner, width});
  each.weight("ffn_up_exps", names.up, {count, inner, width});
  each.weight("ffn_down_exps", names.down, {count, width, inner});
  fused_experts(module, count, width, inner);
}

void routed_and_shared(const Config& config, const Rules& module, bool has_bias) {
  const std::uint64_t all = config.count("num_local_experts");
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("moe_intermediate_size");
  module.weight("ffn_gate_inp", "gate", {all, width});
  if (has_bias) module.add("exp_probs_b.bias", "gate.e_score_correction_bias", {all});
  experts(module, all, width, inner);
  gated_feed_forward(module.under("", "shared_experts."), width,
                     inner * config.count("n_shared_experts"), {.ending = "_shexp"});
}

void leave_out_draft_layers(const Config& config, const Rules& body) {
  const std::uint64_t drafts = std::max(config.count_or_zero("num_nextn_predict_layers"),
                                        config.count_or_zero("num_mtp_layers"));
  for (std::uint64_t i = 0; i < std::min<std::uint64_t>(drafts, 16); ++i)
    body.leave_out(fmt::format("layers.{}.", config.layers() + i));
}

}  // namespace anyweights::llm
