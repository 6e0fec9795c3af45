#include "llm/architectures/decoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "anyweights/json_writer.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

constexpr std::string_view kPeriodKey = "attention.sliding_window_pattern";
constexpr std::string_view kLabelsKey = "classifier.output_labels";
constexpr std::uint64_t kRankPooling = 4;

void restore_table(const Stored& stored, Fields& fields) {
  if (stored.has_tensor(kEmbedding)) fields.set_count("vocab_size", stored.rows(kEmbedding));
  fields.set_flag("tie_word_embeddings", !stored.has_tensor(kOutput));
}

void write_labels(const Config& config, Header& header) {
  if (!config.is_classifier()) return;
  std::vector<std::string> names(label_count(config));
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("LABEL_{}", i);
  for (const auto& [index, name] : config["id2label"].members()) {
    const auto at = parse_whole<std::size_t>(index);
    if (at && *at < names.size()) names[*at] = name.text().value_or(names[*at]);
  }
  header.set_count(kPoolingKey, kRankPooling);
  header.model.metadata.set(
      gguf::list_entry(header.prefix + std::string(kLabelsKey), DType::UNKNOWN, std::move(names)));
}

void restore_labels(const Stored& stored, Fields& fields) {
  const Tensor* head = stored.tensor("cls.output.weight");
  if (head == nullptr) return;
  const auto* given = gguf::find_texts(stored.model().metadata, stored.whole_key(kLabelsKey));
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object();
  std::size_t index = 0;
  for (const std::string& name : given != nullptr ? *given : std::vector<std::string>{"LABEL_0"})
    json.key(std::to_string(index++)).text(name);
  fields.set("id2label", json.end_object().take());
}

}  // namespace

Sizes::Sizes(const Config& config)
    : width(config.count("hidden_size")),
      heads(config.count("num_attention_heads")),
      key_heads(config.count("num_key_value_heads")),
      head(config.count("head_dim")) {}

Setting token_table() { return {{}, restore_table}; }

Settings basic_sizes() {
  return {count("context_length", "max_position_embeddings"),
          count("embedding_length", "hidden_size"),
          {[](const Config& config, Header& header) {
             header.set_count("block_count", config.layers());
           },
           count("block_count", "num_hidden_layers").restore},
          count("attention.head_count", "num_attention_heads"),
          token_table()};
}

Setting feed_forward_length() { return count(kInnerKey, "intermediate_size"); }

// This and `head_size` always restore their field, since llama.cpp and transformers have different
// defaults for it.
Setting key_heads() {
  return {
      count(kKeyHeadsKey, "num_key_value_heads").write, [](const Stored& stored, Fields& fields) {
        fields.set_count(
            "num_key_value_heads",
            stored.count(kKeyHeadsKey).value_or(stored.count("attention.head_count").value_or(1)));
      }};
}

Setting head_size() {
  return {[](const Config& config, Header& header) {
            header.set_count("attention.key_length", config.count("head_dim"));
            header.set_count("attention.value_length", config.count("head_dim"));
          },
          [](const Stored& stored, Fields& fields) {
            const std::uint64_t heads =
                std::max<std::uint64_t>(stored.count("attention.head_count").value_or(1), 1);
            fields.set_count("head_dim",
                             stored.count("attention.key_length")
                                 .value_or(stored.count("embedding_length").value_or(0) / heads));
          }};
}

Setting rms_epsilon(std::string_view field) {
  return real("attention.layer_norm_rms_epsilon", field);
}
Setting norm_epsilon(std::string_view field) { return real("attention.layer_norm_epsilon", field); }

Settings decoder_sizes() {
  return basic_sizes() + Settings{feed_forward_length(), key_heads(), head_size(), rms_epsilon()};
}

Setting heads_fill_width() {
  return {[](const Config& config, Header&) {
    const Sizes sizes(config);
    config.require(sizes.queries() == sizes.width, "head_dim", "the width divided by the heads");
  }};
}

Setting causality() {
  return {[](const Config& config, Header& header) {
            if (config["is_causal"] && !config.is_on("is_causal"))
              header.set_flag("attention.causal", false);
          },
          [](const Stored& stored, Fields& fields) {
            if (stored.number("attention.causal") == 0) fields.set_flag("is_causal", false);
          }};
}

Setting labels() { return {write_labels, restore_labels}; }

std::uint64_t label_count(const Config& config) {
  constexpr std::uint64_t kMostLabels = 1 << 20;
  if (const std::size_t listed = config["id2label"].members().size(); listed > 0) return listed;
  const std::uint64_t given = config["num_labels"] ? config.count("num_labels") : 2;
  config.require(given <= kMostLabels, "num_labels");
  return given;
}

std::vector<std::string_view> layer_kinds(const Config& config, std::string_view known,
                                          std::string_view field) {
  const Json listed = config[field];
  std::vector<std::string_view> kinds;
  for (const Json& item : listed.items()) {
    std::string_view kind = item.text().value_or("");
    // As older versions of transformers have them.
    if (kind == "mamba") kind = kLinear;
    if (kind == "attention") kind = kFull;
    config.require(has_word(known, kind), field);
    kinds.push_back(kind);
  }
  if (listed && kinds.size() != config.layers()) {
    throw damaged(config.name(),
                  fmt::format("{} does not list its {}", field, counted(config.layers(), "layer")),
                  "correct it, or fetch the file again.");
  }
  return kinds;
}

void set_layer_kinds(Fields& fields, const Flags& marked, std::string_view kind,
                     std::string_view other) {
  std::vector<std::string> kinds;
  kinds.reserve(marked.size());
  for (const bool is_marked : marked) kinds.emplace_back(is_marked ? kind : other);
  fields.set_texts("layer_types", kinds);
}

Flags all_but_every(std::uint64_t period, std::uint64_t layers, bool first) {
  Flags marked(layers);
  for (std::uint64_t i = 0; i < layers; ++i)
    marked[i] = period == 0 || (first ? i : i + 1) % period != 0;
  return marked;
}

std::uint64_t period_of(const Config& config, std::string_view kind, std::string_view field,
                        std::uint64_t usual, bool first) {
  const bool is_given = static_cast<bool>(config[field]);
  const auto kinds = layer_kinds(config, fmt::format("{} {}", kind, kFull));
  if (kinds.empty()) return is_given ? config.count(field) : usual;
  const auto fits = [&](std::uint64_t period) {
    return std::ranges::equal(
        all_but_every(period, kinds.size(), first), kinds,
        [&](bool marked, std::string_view one) { return marked == (one == kind); });
  };
  if (fits(usual)) return usual;
  // The next layer that is not marked ends the period.
  const auto next = std::find(kinds.begin() + (first ? 1 : 0), kinds.end(), kFull) - kinds.begin();
  const auto period = static_cast<std::uint64_t>(first ? next : next + 1);
  config.require(fits(period), "layer_types");
  return period;
}

Settings windows(std::uint64_t usual_period, std::string_view period_field, bool first_is_full) {
  return {count("attention.sliding_window", "sliding_window"),
          {[=](const Config& config, Header& header) {
             const std::uint64_t period =
                 period_of(config, kSliding, period_field, usual_period, first_is_full);
             if (period != usual_period) header.set_count(kPeriodKey, period);
           },
           [=](const Stored& stored, Fields& fields) {
             const Counts period = stored.counts(kPeriodKey);
             set_layer_kinds(fields,
                             all_but_every(period.size() == 1 ? period[0] : usual_period,
                                           stored.layers(), first_is_full),
                             kSliding);
           }}};
}

Setting ignored_window() {
  const Setting window = count_or_null("attention.sliding_window", "sliding_window");
  return {[write = window.write](const Config& config, Header& header) {
            write(config, header);
            const std::uint64_t size = config.count_or_zero("sliding_window");
            if (size == 0 || size >= config.count("max_position_embeddings")) return;
            header.model.notes.add(
                "window_differs",
                fmt::format("llama.cpp slides no window for {}, so past {} tokens it will differ "
                            "from transformers.",
                            config.architecture().model_type, grouped(size)));
          },
          window.restore};
}

Rules embedding_and_head(const Config& config, const Rules& rules, const Table& table) {
  const Shape shape = {kAnyRows, config.count("hidden_size")};
  const std::string embedding =
      rules.under("", config.prefix())
          .weight("token_embd", table.embedding, shape, table.of_embedding)
          .hub;
  if (config.is_tied()) rules.tie("lm_head.weight", embedding);
  const bool may_lack_head = config.is_tied() || config.is_bare() || config.is_classifier();
  if (table.head != Head::absent)
    rules.weight("output", "lm_head", shape, table.of_head).is_optional = may_lack_head;
  if (table.head == Head::required && may_lack_head)
    rules.add(kOutput, embedding, shape, table.of_head).is_one_way = true;
  return rules.under("", config.prefix());
}

void attention(const Rules& module, const Sizes& sizes, const Attention& options) {
  const Changes for_rope = options.interleaves ? Changes{interleaved(sizes.head)} : Changes();
  module.weight_and_bias("attn_q", "q_proj", {sizes.queries(), sizes.width}, options.has_bias,
                         for_rope);
  module.weight_and_bias("attn_k", "k_proj", {sizes.keys(), sizes.width}, options.has_bias,
                         for_rope);
  module.weight_and_bias("attn_v", "v_proj", {sizes.keys(), sizes.width}, options.has_bias);
  module.weight_and_bias("attn_output", options.output, {sizes.width, sizes.queries()},
                         options.has_output_bias);
}

void head_norms(const Rules& module, std::uint64_t head, const Changes& changes) {
  module.weight("attn_q_norm", "q_norm", {head}, changes);
  module.weight("attn_k_norm", "k_norm", {head}, changes);
}

void two_norms(const Rules& layer, std::uint64_t width, const Changes& changes,
               std::string_view second) {
  layer.weight("attn_norm", "input_layernorm", {width}, changes);
  layer.weight(second, "post_attention_layernorm", {width}, changes);
}

void gated_feed_forward(const Rules& module, std::uint64_t width, std::uint64_t inner,
                        const Gated& names) {
  const std::string ending(names.ending);
  module.weight_and_bias("ffn_gate" + ending, names.gate, {inner, width}, names.has_bias);
  module.weight_and_bias("ffn_up" + ending, names.up, {inner, width}, names.has_bias);
  module.weight_and_bias("ffn_down" + ending, names.down, {width, inner}, names.has_bias);
}

void llama_like(const Config& config, const Rules& rules, const Attention& options,
                bool has_mlp_bias) {
  const Sizes sizes(config);
  const Rules body = embedding_and_head(config, rules);
  body.weight("output_norm", "norm", {sizes.width});
  for (std::uint64_t i = 0; i < config.layers(); ++i) {
    const Rules layer = body.layer(i);
    two_norms(layer, sizes.width);
    attention(layer.under("", "self_attn."), sizes, options);
    gated_feed_forward(layer.under("", "mlp."), sizes.width, config.count("intermediate_size"),
                       {.has_bias = has_mlp_bias});
  }
}

}  // namespace anyweights::llm
