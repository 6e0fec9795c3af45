// Qwen 2 and 3, with and without experts.

#include "llm/architectures/qwen.h"

#include "formats/gguf/metadata.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace qwen {
namespace {

void qwen2_moe_rules(const Config& config, const Rules& all) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, all, {.head = Head::required});
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes, {.has_bias = config.is_on("qkv_bias")});
    experts_and_gated_shared(config, layer.under("", "mlp."));
  }
}

void qwen3_with_classifier(const Config& config, const Rules& all) {
  qwen3_rules(config, all, Network::dense);
  if (!config.is_classifier()) return;
  const std::uint64_t count = label_count(config);
  all.weight("cls.output", "score", {count, config.count("hidden_size")},
             {zero_rows_added(count == 1 ? 1 : 0)});
}

// llama.cpp takes the softmax of the scores. A single label gets a second score of zero, which
// makes that its sigmoid.
Setting softmax_labels() {
  return {[](const Config& config, Header& header) {
            labels().write(config, header);
            if (!config.is_classifier()) return;
            header.model.notes.add(
                "scores_are_probabilities",
                "llama.cpp gives this classifier's probabilities, and not its logits.");
            if (label_count(config) != 1) return;
            header.kept.set_count("num_labels", 1);
            header.model.metadata.set(gguf::list_entry(header.prefix + "classifier.output_labels",
                                                       DType::UNKNOWN,
                                                       std::vector<std::string>{"yes", "no"}));
          },
          [](const Stored& stored, Fields& fields) {
            labels().restore(stored, fields);
            if (stored.kept("num_labels").count() == 1)
              fields.set("id2label", R"({"0": "LABEL_0"})");
          }};
}

}  // namespace
}  // namespace qwen

void qwen2_rules(const Config& config, const Rules& all) {
  llama_like(config, all, {.has_bias = true});
}

void qwen3_rules(const Config& config, const Rules& all, Network network) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, all);
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    const Rules mlp = layer.under("", "mlp.");
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes);
    head_norms(layer.under("", "self_attn."), sizes.head);
    if (network == Network::dense) {
      gated_feed_forward(mlp, sizes.width, config.count("intermediate_size"));
      continue;
    }
    const std::uint64_t count = config.count("num_local_experts");
    const std::uint64_t inner = config.count("moe_intermediate_size");
    mlp.weight("ffn_gate_inp", "gate", {count, sizes.width});
    // As in transformers, a fused tensor is transposed only if its shape says so.
    if (network == Network::fused_experts) fused_experts(mlp, count, sizes.width, inner);
    if (network == Network::fused_experts) transposed_experts(mlp, count, sizes.width, inner);
    experts(mlp, count, sizes.width, inner);
  }
}

Settings shared_expert_sizes() {
  return expert_counts() + Settings{expert_length(), count("expert_shared_feed_forward_length",
                                                           "shared_expert_intermediate_size")};
}

void experts_and_gated_shared(const Config& config, const Rules& module) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t count = config.count("num_local_experts");
  module.weight("ffn_gate_inp", "gate", {count, width});
  experts(module, count, width, config.count("moe_intermediate_size"));
  module.weight("ffn_gate_inp_shexp", "shared_expert_gate", {1, width},
                {reshaped({1, width}, {width})});
  gated_feed_forward(module.under("", "shared_expert."), width,
                     config.count("shared_expert_intermediate_size"), {.ending = "_shexp"});
}

void add_qwen(Families& all) {
  const Settings dense = decoder_sizes() + Settings{causality(), rope()};
  all.texts.push_back({
      .model_type = "qwen2",
      .stem = "Qwen2",
      .gguf_name = "qwen2",
      .settings = dense + Settings{heads_fill_width()},
      .rules = qwen2_rules,
      .defaults =
          R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "num_key_value_heads": 32})",
      .assumed = kSilu,
      .harmless = kUnusedWindow,
  });
  all.texts.push_back({
      .model_type = "qwen2_moe",
      .stem = "Qwen2Moe",
      .gguf_name = "qwen2moe",
      .settings = dense + shared_expert_sizes() +
                  Settings{heads_fill_width(), shown_by("qkv_bias", ".attn_q.bias")},
      .rules = qwen::qwen2_moe_rules,
      .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "qkv_bias": true,
                      "num_key_value_heads": 16, "num_local_experts": 60, "num_experts_per_tok": 4})",
      .assumed = merged(kAllSparse, R"({"norm_topk_prob": [false]})"),
      .aliases = kQwenAliases,
      .harmless = kUnusedWindow,
  });
  all.texts.push_back({
      .model_type = "qwen3",
      .stem = "Qwen3",
      .gguf_name = "qwen3",
      .settings = dense + Settings{qwen::softmax_labels()},
      .rules = qwen::qwen3_with_classifier,
      .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
                      "num_key_value_heads": 32, "head_dim": 128})",
      .assumed = kSilu,
      .harmless = kUnusedWindow,
      .takes_second_scales = true,
  });
  all.texts.push_back({
      .model_type = "qwen3_moe",
      .stem = "Qwen3Moe",
      .gguf_name = "qwen3moe",
      .settings = dense + expert_counts() + Settings{expert_length()},
      .rules = [](const Config& config,
                  const Rules& rules) { qwen3_rules(config, rules, Network::experts); },
      .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
                      "num_key_value_heads": 4, "num_local_experts": 128, "num_experts_per_tok": 8,
                      "intermediate_size": 6144, "moe_intermediate_size": 768,
                      "norm_topk_prob": false})",
      .assumed = kAllSparse,
      .aliases = kQwenAliases,
      .harmless = kUnusedWindow,
  });
}

}  // namespace anyweights::llm
