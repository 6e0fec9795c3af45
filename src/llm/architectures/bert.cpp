// BERT, RoBERTa, XLM-RoBERTa and DistilBERT, as embedders and as classifiers.

#include <algorithm>

#include "formats/gguf/metadata.h"
#include "llm/architectures/decoder.h"
#include "llm/architectures/list.h"

namespace anyweights::llm {
namespace bert {
namespace {

constexpr std::string_view kTypes = "token_types.weight";

struct Names {
  std::string_view layers, query, key, value, output, attention_norm, up, down, output_norm;
};

constexpr Names kOfBert = {
    "encoder.layer",        "attention.self.query",   "attention.self.key",
    "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense",   "output.dense",           "output.LayerNorm"};
constexpr Names kOfDistilled = {"transformer.layer", "attention.q_lin",   "attention.k_lin",
                                "attention.v_lin",   "attention.out_lin", "sa_layer_norm",
                                "ffn.lin1",          "ffn.lin2",          "output_layer_norm"};

// Returns the rules under the model's prefix. The first `skipped` positions are never used.
Rules encoder(const Config& config, const Rules& all, const Names& names,
              std::uint64_t skipped = 0) {
  const std::uint64_t width = config.count("hidden_size");
  const std::uint64_t inner = config.count("intermediate_size");
  Rules body = all.under("", config.prefix());
  all.respell("LayerNorm.gamma", "LayerNorm.weight");
  all.respell("LayerNorm.beta", "LayerNorm.bias");
  body.weight("token_embd", "embeddings.word_embeddings", {kAnyRows, width});
  if (config["type_vocab_size"])
    body.weight("token_types", "embeddings.token_type_embeddings",
                {config.count("type_vocab_size"), width});
  body.weight("position_embd", "embeddings.position_embeddings",
              {config.count("max_position_embeddings"), width}, {first_rows_dropped(skipped)});
  body.weight_and_bias("token_embd_norm", "embeddings.LayerNorm", {width}, true);
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i, names.layers);
    layer.weight_and_bias("attn_q", names.query, {width, width}, true);
    layer.weight_and_bias("attn_k", names.key, {width, width}, true);
    layer.weight_and_bias("attn_v", names.value, {width, width}, true);
    layer.weight_and_bias("attn_output", names.output, {width, width}, true);
    layer.weight_and_bias("attn_output_norm", names.attention_norm, {width}, true);
    layer.weight_and_bias("ffn_up", names.up, {inner, width}, true);
    layer.weight_and_bias("ffn_down", names.down, {width, inner}, true);
    layer.weight_and_bias("layer_output_norm", names.output_norm, {width}, true);
  }
  for (const char* head : {"pooler.", "cls.", "lm_head.", "vocab_"}) all.leave_out(head);
  return body;
}

void bert_rules(const Config& config, const Rules& all) {
  const std::uint64_t width = config.count("hidden_size");
  const Rules body = encoder(config, all, kOfBert);
  if (!config.is_classifier()) return;
  body.weight_and_bias("cls", "pooler.dense", {width, width}, true);
  all.weight_and_bias("cls.output", "classifier", {label_count(config), width}, true);
}

// RoBERTa counts positions from just after the id of its padding.
std::uint64_t first_position(const Config& config) {
  const std::uint64_t first = config.count_or_zero("pad_token_id") + 1;
  config.require(config["pad_token_id"] && first < config.count("max_position_embeddings"),
                 "pad_token_id");
  return first;
}

void roberta_rules(const Config& config, const Rules& all) {
  const std::uint64_t width = config.count("hidden_size");
  encoder(config, all, kOfBert, first_position(config));
  if (!config.is_classifier()) return;
  all.weight_and_bias("cls", "classifier.dense", {width, width}, true);
  all.weight_and_bias("cls.output", "classifier.out_proj", {label_count(config), width}, true);
}

void distilled_rules(const Config& config, const Rules& all) {
  // Its classifier has a ReLU where llama.cpp has a tanh.
  config.require(!config.is_classifier(), "architectures");
  encoder(config, all, kOfDistilled);
}

void write_positions(const Config& config, Header& header) {
  header.set_count("context_length",
                   config.count("max_position_embeddings") - first_position(config));
  header.kept.set_count("pad_token_id", first_position(config) - 1);
}

void restore_positions(const Stored& stored, Fields& fields) {
  const std::uint64_t padding = stored.kept("pad_token_id").count().value_or(1);
  fields.set_count("pad_token_id", padding);
  fields.set_count("max_position_embeddings",
                   stored.count("context_length").value_or(0) + padding + 1);
}

void write_types(const Config& config, Header& header) {
  const std::uint64_t types = std::max<std::uint64_t>(config.count_or_zero("type_vocab_size"), 1);
  header.model.metadata.set(gguf::number_entry("tokenizer.ggml.token_type_count", DType::U32,
                                               static_cast<double>(types)));
  if (types == 1 || !config.is_classifier()) return;
  header.model.notes.add("token_types_ignored",
                         "llama.cpp gives every token the first type, so its scores for a pair of "
                         "texts differ from those of transformers with token_type_ids.");
}

void restore_types(const Stored& stored, Fields& fields) {
  if (stored.has_tensor(kTypes)) fields.set_count("type_vocab_size", stored.rows(kTypes));
}

Architecture plain() {
  return {
      .model_type = "bert",
      .stem = "Bert",
      .gguf_name = "bert",
      .settings = basic_sizes() + Settings{feed_forward_length(),
                                           norm_epsilon(),
                                           labels(),
                                           fixed_flag("attention.causal", false),
                                           {write_types, restore_types}},
      .rules = bert_rules,
      .defaults =
          R"({"max_position_embeddings": 512, "layer_norm_eps": 1e-12, "type_vocab_size": 2})",
      .assumed =
          R"({"hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh"], "is_causal": [false, null],
                     "position_embedding_type": ["absolute"], "is_decoder": [false]})",
      .harmless =
          "directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers "
          "pooler_size_per_head pooler_type",
      .prefix = "bert.",
      .usual_class = "Model",
  };
}

Architecture roberta(std::string_view model_type, std::string_view stem) {
  Architecture architecture = plain();
  architecture.model_type = model_type;
  architecture.stem = stem;
  architecture.settings.push_back({write_positions, restore_positions});
  architecture.rules = roberta_rules;
  architecture.defaults = merged(architecture.defaults, R"({"pad_token_id": 1})");
  architecture.prefix = "roberta.";
  return architecture;
}

Architecture distilled() {
  Architecture architecture = plain();
  architecture.model_type = "distilbert";
  architecture.stem = "DistilBert";
  architecture.rules = distilled_rules;
  architecture.defaults = R"({"max_position_embeddings": 512, "layer_norm_eps": 1e-12})";
  architecture.aliases =
      R"({"hidden_size": "dim", "num_attention_heads": "n_heads", "num_hidden_layers": "n_layers",
                             "intermediate_size": "hidden_dim", "hidden_act": "activation"})";
  architecture.harmless = "sinusoidal_pos_embds tie_weights_";
  architecture.prefix = "distilbert.";
  architecture.fits_gguf = [](const Stored& stored) { return !stored.has_tensor(kTypes); };
  return architecture;
}

}  // namespace
}  // namespace bert

void add_bert(Families& all) {
  all.texts.push_back(bert::plain());
  all.texts.push_back(bert::roberta("roberta", "Roberta"));
  all.texts.push_back(bert::roberta("xlm-roberta", "XLMRoberta"));
  all.texts.push_back(bert::distilled());
}

}  // namespace anyweights::llm
