#include "llm/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/errors.h"
#include "llm/keys.h"

namespace anyweights::llm {
namespace {

constexpr std::string_view kFrequencies = "rope_freqs.weight";
constexpr std::string_view kLongFactors = "rope_factors_long.weight";
constexpr std::string_view kShortFactors = "rope_factors_short.weight";
// The tensor does not give back the four numbers that it was made from, so they are kept here.
constexpr std::string_view kLlama3Key = "anyweights.llama3_rope.v1";

constexpr std::string_view kOriginalField = "original_max_position_embeddings";
constexpr std::string_view kOriginalKey = "rope.scaling.original_context_length";
constexpr double kUsualTheta = 10000;
constexpr std::uint64_t kMostDimensions = 1 << 16;

struct Llama3 {
  double factor;
  double low;
  double high;
  double context;

  std::vector<float> divisors(double theta, std::uint64_t dimensions) const {
    std::vector<float> out;
    for (std::uint64_t i = 0; i + 1 < dimensions; i += 2) {
      const double exponent = static_cast<double>(i) / static_cast<double>(dimensions);
      const double turns = context / (2 * std::numbers::pi * std::pow(theta, exponent));
      const double kept = turns >= high ? 1 : std::max(0.0, turns - low) / (high - low);
      out.push_back(static_cast<float>(1 / (((1 - kept) / factor) + kept)));
    }
    return out;
  }
};

double yarn_magnitude(double factor, double strength = 1) {
  return factor <= 1 ? 1 : (0.1 * strength * std::log(factor)) + 1;
}

Tensor vector_of(std::string_view name, const std::vector<float>& values) {
  return {std::string(name), DType::F32, {values.size()}, bytes_of<float>(values)};
}

class RopeWriter {
 public:
  RopeWriter(const Config& config, Checkpoint& model) : config_(config), model_(model) {
    const Json parameters = config["rope_parameters"];
    const bool by_layer = parameters["full_attention"].is_object();
    if (by_layer && !config["rope_local_base_freq"])
      throw config.refusal("rope_parameters", parameters);
    parameters_ = by_layer ? parameters["full_attention"] : parameters;
    local_ = parameters["sliding_attention"];
    scaling_ = config["rope_scaling"] ? config["rope_scaling"] : parameters_;
    if (scaling_ && !scaling_.is_object()) throw config.refusal("rope_scaling", scaling_);
  }

  void write() {
    const Json given_theta = anywhere("rope_theta");
    const double theta = given_theta ? config_.positive(given_theta, "rope_theta") : kUsualTheta;
    set("rope.freq_base", DType::F32, theta);
    set("rope.dimension_count", DType::U32, dimensions());
    write_local();

    const std::string_view kind = checked_kind();
    if (kind == "linear" || kind == "yarn") {
      model_.metadata.set(own_key(model_.metadata, "rope.scaling.type"), std::string(kind));
      set("rope.scaling.factor", DType::F32, needed("factor"));
    }
    if (kind == "yarn") write_yarn();
    if (kind == "llama3") write_llama3(theta);
    if (allows("longrope")) set(kOriginalKey, DType::U32, original_context());
    if (kind == "longrope") write_longrope();
  }

 private:
  template <class Number>
  void set(std::string_view key, DType dtype, Number value) {
    set_own(model_.metadata, key, dtype, value);
  }

  Json anywhere(std::string_view field) const {
    if (scaling_[field]) return scaling_[field];
    return parameters_[field] ? parameters_[field] : config_[field];
  }

  double needed(std::string_view field) const { return config_.positive(scaling_[field], field); }
  double given_or(std::string_view field, double usual) const {
    return scaling_[field] ? needed(field) : usual;
  }

  bool allows(std::string_view kind) const {
    return std::ranges::count(config_.architecture().ropes, kind) > 0;
  }

  static Json kind_of(const Json& rope) {
    return rope["rope_type"] ? rope["rope_type"] : rope["type"];
  }

  std::string_view checked_kind() const {
    const Json given = kind_of(scaling_);
    std::string_view kind = given ? given.text().value_or("") : "default";
    // The first releases of Phi-3 had other names for it.
    if ((kind == "su" || kind == "yarn") && scaling_["long_factor"]) kind = "longrope";
    if (!allows(kind)) throw config_.refusal("rope_type", given);
    return kind;
  }

  std::uint64_t dimensions() const {
    const Json given = anywhere("partial_rotary_factor");
    const double part = given ? config_.positive(given, "partial_rotary_factor") : 1;
    if (part > 1 || (part < 1 && !allows("longrope")))
      throw config_.refusal("partial_rotary_factor", given, "1");
    const std::uint64_t head = config_.count("head_dim");
    if (head > kMostDimensions || head % 2 != 0)
      throw config_.refusal("head_dim", config_["head_dim"]);
    return static_cast<std::uint64_t>(static_cast<double>(head) * part);
  }

  std::uint64_t original_context() const {
    if (config_[kOriginalField]) return config_.count(kOriginalField);
    const auto context = static_cast<double>(config_.count("max_position_embeddings"));
    return static_cast<std::uint64_t>(std::clamp(given_or(kOriginalField, context), 2.0, 0x1p31));
  }

  // The layers that slide a window may have a base of their own, and are never scaled.
  void write_local() {
    if (config_.architecture().window_period == 0 || !config_["rope_local_base_freq"]) return;
    if (kind_of(local_).text().value_or("default") != "default") {
      throw config_.refusal("rope_type of sliding_attention", kind_of(local_), "default");
    }
    const Json theta =
        local_["rope_theta"] ? local_["rope_theta"] : config_["rope_local_base_freq"];
    set("rope.freq_base_swa", DType::F32, config_.positive(theta, "rope_local_base_freq"));
  }

  void write_yarn() {
    for (const auto& [field, usual] : {std::pair("beta_fast", 32.0), {"beta_slow", 1.0}}) {
      if (given_or(field, usual) != usual)
        throw config_.refusal(field, scaling_[field], fmt::format("{}", usual));
    }
    if (scaling_["truncate"].flag() == false)
      throw config_.refusal("truncate", scaling_["truncate"], "true");
    set(kOriginalKey, DType::U32, original_context());

    const double factor = needed("factor");
    const double strength = scaling_["mscale"].number().value_or(0);
    const double overall = scaling_["mscale_all_dim"].number().value_or(0);
    const double implied = strength > 0 && overall > 0
                               ? yarn_magnitude(factor, strength) / yarn_magnitude(factor, overall)
                               : yarn_magnitude(factor);
    // llama.cpp multiplies this with the usual magnitude.
    const double ratio = given_or("attention_factor", implied) / yarn_magnitude(factor);
    if (ratio != 1) set("rope.scaling.attn_factor", DType::F32, ratio);
  }

  void write_llama3(double theta) {
    const Llama3 rope{needed("factor"), needed("low_freq_factor"), needed("high_freq_factor"),
                      static_cast<double>(original_context())};
    if (rope.high < rope.low)
      throw config_.refusal("high_freq_factor", scaling_["high_freq_factor"]);
    model_.tensors.push_back(vector_of(kFrequencies, rope.divisors(theta, dimensions())));
    model_.metadata.set(gguf::list_entry(
        kLlama3Key, DType::F64, std::vector{rope.factor, rope.low, rope.high, rope.context}));
  }

  void write_longrope() {
    for (const auto& [name, field] :
         {std::pair(kLongFactors, "long_factor"), {kShortFactors, "short_factor"}}) {
      std::vector<float> factors;
      for (const Json& item : scaling_[field].items()) {
        factors.push_back(static_cast<float>(config_.positive(item, field)));
      }
      if (factors.size() != dimensions() / 2) {
        throw damaged(config_.name(), fmt::format("{} has {} numbers and not {}", field,
                                                  factors.size(), dimensions() / 2));
      }
      model_.tensors.push_back(vector_of(name, factors));
    }
    const auto original = static_cast<double>(original_context());
    const double factor = given_or(
        "factor", static_cast<double>(config_.count("max_position_embeddings")) / original);
    const double implied = factor <= 1 ? 1 : std::sqrt(1 + (std::log(factor) / std::log(original)));
    set("rope.scaling.attn_factor", DType::F32, given_or("attention_factor", implied));
  }

  const Config& config_;
  Checkpoint& model_;
  Json parameters_;
  Json local_;
  Json scaling_;
};

// Empty if there is no such tensor.
std::vector<float> read_vector(const Checkpoint& model, std::string_view name) {
  const auto tensor = std::ranges::find(model.tensors, name, &Tensor::name);
  if (tensor == model.tensors.end()) return {};
  if (tensor->dtype != DType::F32 || tensor->data->size() > kMostDimensions * sizeof(float)) {
    throw damaged(model.path, fmt::format("its {} is not a short vector of F32", name));
  }
  std::vector<float> values(tensor->data->size() / sizeof(float));
  tensor->data->read(0, std::as_writable_bytes(std::span(values)));
  return values;
}

void restore_llama3(const Checkpoint& model, const std::vector<float>& divisors, double theta,
                    Fields& scaling) {
  std::vector<Llama3> guesses;
  if (const TypedValue* kept = gguf::find_typed(model.metadata, kLlama3Key)) {
    const auto* numbers = std::get_if<std::vector<double>>(&kept->items);
    if (numbers != nullptr && numbers->size() == 4) {
      guesses.push_back({(*numbers)[0], (*numbers)[1], (*numbers)[2], (*numbers)[3]});
    }
  }
  guesses.push_back({divisors.back(), 1, 4, 8192});  // Llama 3.1 to 3.3.
  const auto close = [](float a, float b) { return std::fabs(a - b) <= 1e-4F * a; };
  for (const Llama3& guess : guesses) {
    if (!std::ranges::equal(guess.divisors(theta, 2 * divisors.size()), divisors, close)) continue;
    scaling.set_text("rope_type", "llama3");
    scaling.set_real("factor", guess.factor, false);
    scaling.set_real("low_freq_factor", guess.low, false);
    scaling.set_real("high_freq_factor", guess.high, false);
    scaling.set(kOriginalField, fmt::format("{:.0f}", guess.context));
    return;
  }
  throw unsupported(model.path, "has rope frequencies that no config.json is known to give",
                    "convert it to one .safetensors file, which keeps GGUF's names.");
}

std::string list_text(const std::vector<float>& values) {
  return gguf::list_entry({}, DType::F32, std::vector<double>(values.begin(), values.end())).text;
}

}  // namespace

void write_rope(const Config& config, Checkpoint& model) {
  if (!config.architecture().ropes.empty()) RopeWriter(config, model).write();
}

void restore_rope(const Checkpoint& model, const Architecture& architecture, Fields& config) {
  if (architecture.ropes.empty()) return;
  const Metadata& metadata = model.metadata;
  const double theta = own_number(metadata, "rope.freq_base").value_or(kUsualTheta);
  config.set_real("rope_theta", theta);
  if (const auto local = own_number(metadata, "rope.freq_base_swa"))
    config.set_real("rope_local_base_freq", *local);
  const auto original = own_count(metadata, kOriginalKey);
  const auto magnitude = own_number(metadata, "rope.scaling.attn_factor");
  if (original && std::ranges::count(architecture.ropes, "longrope") > 0) {
    config.set(kOriginalField, std::to_string(*original));
  }

  Fields scaling;
  const std::string* kind = metadata.find(own_key(metadata, "rope.scaling.type"));
  const double factor = own_number(metadata, "rope.scaling.factor")
                            .value_or(own_number(metadata, "rope.scale_linear").value_or(0));
  if (const std::vector<float> divisors = read_vector(model, kFrequencies); !divisors.empty()) {
    restore_llama3(model, divisors, theta, scaling);
  } else if (const std::vector<float> longer = read_vector(model, kLongFactors); !longer.empty()) {
    scaling.set_text("rope_type", "longrope");
    scaling.set("long_factor", list_text(longer));
    scaling.set("short_factor", list_text(read_vector(model, kShortFactors)));
    scaling.set_real("attention_factor", magnitude.value_or(1));
  } else if (factor != 0 && (kind == nullptr || *kind != "none")) {
    scaling.set_text("rope_type", kind != nullptr ? *kind : "linear");
    scaling.set_real("factor", factor);
    if (kind != nullptr && *kind == "yarn") {
      if (original) scaling.set(kOriginalField, std::to_string(*original));
      if (magnitude) scaling.set_real("attention_factor", *magnitude * yarn_magnitude(factor));
    }
  }
  if (!scaling.empty()) config.set("rope_scaling", scaling.to_json());
}

bool is_rope_tensor(std::string_view name) {
  return name == kFrequencies || name == kLongFactors || name == kShortFactors;
}

}  // namespace anyweights::llm
