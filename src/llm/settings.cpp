#include "llm/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "anyweights/json_writer.h"
#include "core/errors.h"
#include "core/text.h"
#include "llm/keys.h"
#include "llm/rope.h"

namespace anyweights::llm {
namespace {

// Says which it was, where llama.cpp has one name for several architectures.
constexpr std::string_view kModelTypeKey = "anyweights.model_type.v1";
constexpr std::string_view kPeriodKey = "attention.sliding_window_pattern";

void check_assumptions(const Config& config) {
  for (const auto& [field, accepted] : Json::parse(config.architecture().assumed).members()) {
    const Json value = config[field];
    const std::vector<Json> values = accepted.items();
    if (value.exists() && std::ranges::count(values, value.to_json(), &Json::to_json) == 0) {
      throw config.refusal(field, value, values.front().to_json());
    }
  }
  if (config.count("num_hidden_layers") > kMostLayers) {
    throw config.refusal("num_hidden_layers", config["num_hidden_layers"]);
  }
}

// Attention is scaled by one over the root of this.
std::uint64_t query_scalar(const Config& config) {
  return config.count("num_hidden_layers") == config.architecture().layers_of_largest
             ? config.count("hidden_size") / config.count("num_attention_heads")
             : config.count("head_dim");
}

// A period of 1 means that no layer slides.
std::string layer_types(std::uint64_t layers, std::uint64_t period) {
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_array();
  for (std::uint64_t i = 1; i <= std::min(layers, kMostLayers); ++i) {
    json.text(i % period == 0 ? "full_attention" : "sliding_attention");
  }
  return json.end_array().take();
}

std::uint64_t window_period(const Config& config) {
  const std::uint64_t usual = std::max<std::uint64_t>(config.architecture().window_period, 1);
  const Json types = config["layer_types"];
  if (!types) {
    return usual > 2 && config["sliding_window_pattern"] ? config.count("sliding_window_pattern")
                                                         : usual;
  }
  const std::uint64_t layers = config.count("num_hidden_layers");
  const std::string listed = types.to_json();
  if (listed == layer_types(layers, usual)) return usual;
  for (std::uint64_t period = 1; usual > 1 && period <= layers + 1; ++period) {
    if (listed == layer_types(layers, period)) return period;
  }
  throw config.refusal("layer_types", types);
}

void write_window(const Config& config, Checkpoint& model) {
  const Architecture& architecture = config.architecture();
  const std::uint64_t period = window_period(config);
  if (architecture.window_period != 0) {
    if (period != architecture.window_period)
      set_own(model.metadata, kPeriodKey, DType::U32, period);
    return;
  }
  const std::uint64_t window = own_count(model.metadata, "attention.sliding_window").value_or(0);
  if (window != 0 && window < config.count("max_position_embeddings")) {
    model.notes.add("window_differs", fmt::format("llama.cpp slides no window for {}, so past {} "
                                                  "tokens it will differ from transformers.",
                                                  architecture.model_type, grouped(window)));
  }
}

// Whether null turns the feature off in both.
bool may_be_null(const Setting& setting, const Architecture& architecture) {
  if (setting.field == "sliding_window") return architecture.window_period == 0;
  return setting.dtype == DType::F32 && !Json::parse(architecture.defaults)[setting.field];
}

const Tensor* find_tensor(const Checkpoint& model, std::string_view name) {
  const auto found = std::ranges::find(model.tensors, name, &Tensor::name);
  return found == model.tensors.end() ? nullptr : &*found;
}

void restore_from_tensors(const Checkpoint& model, const Architecture& architecture,
                          Fields& config) {
  for (const auto& [name, field] :
       {std::pair<std::string_view, std::string_view>(kEmbedding, "vocab_size"),
        {"token_types.weight", "type_vocab_size"}}) {
    const Tensor* table = find_tensor(model, name);
    if (table != nullptr && !table->shape.empty())
      config.set(field, std::to_string(table->shape[0]));
  }
  config.set("tie_word_embeddings", find_tensor(model, kOutput) == nullptr ? "true" : "false");
  for (const TensorRule& rule : architecture.tensors) {
    if (rule.bias.empty() || rule.bias == kAlways) continue;
    const std::string bias = fmt::format(fmt::runtime(rule.gguf), 0) + ".bias";
    config.set(rule.bias, find_tensor(model, bias) != nullptr ? "true" : "false");
  }
}

// The fields that follow from others.
void restore_derived(const Checkpoint& model, Fields& fields) {
  const Config config(model.path, Json::parse(fields.to_json()));
  const Architecture& architecture = config.architecture();
  if (architecture.layers_of_largest != 0) {
    fields.set("query_pre_attn_scalar", std::to_string(query_scalar(config)));
  }
  if (architecture.window_period != 0) {
    const std::uint64_t period =
        own_count(model.metadata, kPeriodKey).value_or(architecture.window_period);
    fields.set("layer_types",
               layer_types(config.count("num_hidden_layers"), std::max<std::uint64_t>(period, 1)));
  }
  const auto rotated = own_number(model.metadata, "rope.dimension_count");
  const auto head = static_cast<double>(config.count("head_dim"));
  if (rotated && *rotated != head) fields.set_real("partial_rotary_factor", *rotated / head, false);
}

}  // namespace

Checkpoint settings_of(const Config& config) {
  const Architecture& architecture = config.architecture();
  check_assumptions(config);
  Checkpoint model;
  Metadata& metadata = model.metadata;
  metadata.set(kArchitectureKey, std::string(architecture.gguf_name));
  metadata.set("general.type", "model");
  for (const Setting& setting : architecture.settings) {
    const Json value = config[setting.field];
    if (!value && may_be_null(setting, architecture)) {
      if (setting.dtype == DType::U32) set_own(metadata, setting.key, setting.dtype, 0);
    } else if (value.exists() && !value &&
               (setting.dtype == DType::F32 || setting.field == "sliding_window")) {
      throw config.refusal(setting.field, value);
    } else if (setting.dtype == DType::F32) {
      set_own(metadata, setting.key, setting.dtype, config.positive(value, setting.field));
    } else {
      set_own(metadata, setting.key, setting.dtype, config.count(setting.field));
    }
  }
  if (!architecture.causal) set_own(metadata, "attention.causal", DType::BOOL, 0);
  if (const Json scalar = config["query_pre_attn_scalar"];
      architecture.layers_of_largest != 0 && scalar.count() != query_scalar(config)) {
    throw config.refusal("query_pre_attn_scalar", scalar, std::to_string(query_scalar(config)));
  }
  write_window(config, model);
  write_rope(config, model);
  if (find_architecture(metadata) != &architecture) {
    metadata.set(kModelTypeKey, std::string(architecture.model_type));
  }
  return model;
}

const Architecture* find_architecture(const Metadata& metadata) {
  const std::string* model_type = metadata.find(kModelTypeKey);
  const bool has_experts = own_count(metadata, "expert_count").value_or(0) > 0;
  for (const Architecture& architecture : architectures()) {
    if (architecture.gguf_name == architecture_name(metadata) &&
        architecture.has_experts() == has_experts &&
        (model_type == nullptr || *model_type == architecture.model_type)) {
      return &architecture;
    }
  }
  return nullptr;
}

Fields restore_config(const Checkpoint& model, const Architecture& architecture) {
  const Metadata& metadata = model.metadata;
  Fields config;
  config.set("architectures", fmt::format(R"(["{}"])", architecture.class_name));
  config.set_text("model_type", architecture.model_type);
  const Json aliases = Json::parse(architecture.aliases);
  // What llama.cpp takes for a key that is absent is not always the default of transformers.
  const std::uint64_t heads =
      std::max<std::uint64_t>(own_count(metadata, "attention.head_count").value_or(1), 1);
  if (!architecture.ropes.empty()) {
    config.set("num_key_value_heads", std::to_string(heads));
    config.set("head_dim",
               std::to_string(own_count(metadata, "embedding_length").value_or(0) / heads));
  }
  for (const Setting& setting : architecture.settings) {
    const std::string_view field = aliases[setting.field].text().value_or(setting.field);
    const std::string* given = metadata.find(own_key(metadata, setting.key));
    const double value = own_number(metadata, setting.key).value_or(0);
    if (given != nullptr && (!std::isfinite(value) || !own_number(metadata, setting.key))) {
      throw unsupported(model.path, fmt::format("has {} = {}, and config.json needs one number",
                                                setting.key, quote(*given)));
    }
    if (value == 0 && may_be_null(setting, architecture)) {
      config.set(field, "null");
    } else if (given != nullptr) {
      setting.dtype == DType::F32 ? config.set_real(field, value) : config.set(field, *given);
    }
  }
  for (const auto& [field, accepted] : Json::parse(architecture.assumed).members()) {
    config.set(field, accepted.items().front().to_json());
  }
  restore_from_tensors(model, architecture, config);
  restore_derived(model, config);
  restore_rope(model, architecture, config);
  for (const auto& [key, field] : {std::pair("bos", "bos"), {"eos", "eos"}, {"padding", "pad"}}) {
    const auto id = gguf::find_count(metadata, fmt::format("tokenizer.ggml.{}_token_id", key));
    config.set(fmt::format("{}_token_id", field), id ? std::to_string(*id) : "null");
  }
  return config;
}

void check_restored(const Config& restored, Checkpoint& model) {
  const Metadata again = settings_of(restored).metadata;
  std::vector<std::string> lost;
  for (const auto& [key, text, typed] : model.metadata.entries) {
    if (!key.starts_with(own_key(again, "")) || key == own_key(again, "vocab_size")) continue;
    const auto was = gguf::find_number(model.metadata, key);
    const auto is = gguf::find_number(again, key);
    if (again.find(key) == nullptr) {
      lost.push_back(key);
    } else if (was && is && !(std::fabs(*was - *is) <= 1e-6 * std::fabs(*was))) {
      throw unsupported(
          model.path,
          fmt::format("has {} = {}, which config.json cannot express", printable(key), *was),
          "convert it to one .safetensors file, which keeps GGUF's names.");
    }
  }
  if (!lost.empty())
    model.notes.add_loss("settings_left_out",
                         "config.json has no place for " + quote_some(lost, 6) + ".");
}

}  // namespace anyweights::llm
