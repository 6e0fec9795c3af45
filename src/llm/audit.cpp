#include "llm/audit.h"

#include <re2/re2.h>

#include <algorithm>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/architectures.h"

namespace anyweights::llm {
namespace {

// What any config may have: where it came from, and how to load, train or sample the model. A bias
// shows in the tensors.
constexpr std::string_view kHarmless = R"(
architectures auto_map model_type text_config vision_config audio_config transformers_version dtype
torch_dtype name_or_path custom_pipelines transformers.js_config transformers_weights unsloth_fixed
unsloth_version model_name tokenizer_class tokenizer_file vocab_size tie_word_embeddings
tie_encoder_decoder quantization_config quantization compression_config attn_implementation
use_cache cache_implementation num_logits_to_keep return_dict torchscript use_bfloat16 pad_token
chunk_size_feed_forward gradient_checkpointing pretraining_tp tf_legacy_loss finetuning_task
id2label label2id num_labels problem_type task_specific_params prefix init_method neftune_noise_alpha
router_aux_loss_coef router_jitter_noise aux_loss_alpha seq_aux ep_size base_model_tp_plan
base_model_pp_plan cross_attention_hidden_size sentence_transformers sbert_ce_default_activation_function
do_sample temperature top_k top_p typical_p max_length min_length num_beams num_beam_groups
num_return_sequences early_stopping length_penalty diversity_penalty repetition_penalty
no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids suppress_tokens begin_suppress_tokens
exponential_decay_length_penalty remove_invalid_values return_dict_in_generate is_decoder
attention_bias mlp_bias)";

constexpr const char* kHarmlessPattern =
    "_.*|output_.*|initializer_.*|.*dropout.*|.*_pdrop|.*_token_(ids?|index)";

// For fields that change any model which has them: the values that change nothing.
constexpr std::string_view kNeutral = R"({
  "is_causal": [true, null], "add_cross_attention": [false], "is_encoder_decoder": [false],
  "pruned_heads": [{}, null], "per_layer_config": [{}, null], "use_sliding_window": [false, null],
  "use_bidirectional_attention": [false, null],
  "rope_interleaved": [false], "rope_traditional": [false]})";

bool is_among(const Json& value, const Json& accepted) {
  return std::ranges::any_of(accepted.items(), [&](const Json& one) {
    return value.number() ? value.number() == one.number() : value.to_json() == one.to_json();
  });
}

void require_among(const Config& config, std::string_view field, const Json& value,
                   const Json& accepted) {
  if (value.exists() && !is_among(value, accepted))
    throw config.refusal(field, value, accepted.items().front().to_json());
}

// If no setting has read `layer_types`, llama.cpp gives every layer full attention.
void require_plain_layers(const Config& config, const Json& kinds) {
  const auto is_plain = [](const Json& kind) { return kind.text() == "full_attention"; };
  if (!std::ranges::all_of(kinds.items(), is_plain)) throw config.refusal("layer_types", kinds);
}

}  // namespace

void check_assumptions(const Config& config) {
  for (const auto& [field, accepted] : Json::parse(config.architecture().assumed).members())
    require_among(config, field, config[field], accepted);
}

void account_for_fields(const Config& config, Notes& notes) {
  static const RE2 harmless(kHarmlessPattern);
  const Json neutral = Json::parse(kNeutral);
  const Multimodal* whole = config.multimodal();
  std::set<std::string> unknown = config.passed_over();
  for (const Json& level : config.levels()) {
    for (const auto& [field, value] : level.members()) {
      if (config.was_asked_for(field) || has_word(config.architecture().harmless, field) ||
          (whole != nullptr && has_word(whole->fields, field)))
        continue;
      if (neutral[field]) {
        require_among(config, field, value, neutral[field]);
      } else if (field == "layer_types") {
        require_plain_layers(config, value);
      } else if (value && !has_word(kHarmless, field) &&
                 !RE2::FullMatch(std::string(field), harmless)) {
        unknown.emplace(field);
      }
    }
  }
  if (!unknown.empty()) {
    notes.add_loss("fields_not_understood",
                   "the GGUF has nothing of " +
                       quote_some(std::vector(unknown.begin(), unknown.end()), 8) +
                       " in config.json. If they change what the model computes, it will differ.");
  }
  if (!config.levels().back()["auto_map"].members().empty()) {
    notes.add("own_code_not_read",
              "the model has code of its own, which was not read. The GGUF computes what "
              "transformers' class of that name does.");
  }
}

}  // namespace anyweights::llm
