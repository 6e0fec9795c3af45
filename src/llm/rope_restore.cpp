// From the keys and tensors of rotary positions to the fields of config.json.

#include <fmt/format.h>

#include "core/errors.h"
#include "core/names.h"
#include "formats/gguf/metadata.h"
#include "llm/rope_scaling.h"
#include "views/combined.h"

namespace anyweights::llm::rotary {
namespace {

// Empty if there is no such tensor.
std::vector<float> read_vector(const Stored& stored, std::string_view name) {
  const Tensor* tensor = stored.tensor(name);
  if (tensor == nullptr) return {};
  if (tensor->dtype != DType::F32 || tensor->data->size() > kMostDimensions * sizeof(float)) {
    throw damaged(stored.model().path, fmt::format("its {} is not a short vector of F32", name));
  }
  return all_floats(*tensor->data);
}

Error unknown_frequencies(const Stored& stored) {
  return unsupported(stored.model().path,
                     "has rope frequencies that no config.json is known to give",
                     "convert it to one .safetensors file, which keeps GGUF's names.");
}

void restore_llama3(const Stored& stored, const std::vector<float>& divisors, double theta,
                    Fields& scaling) {
  std::vector<Llama3> guesses;
  if (const auto kept = gguf::find_numbers(stored.model().metadata, kLlama3Key); kept.size() == 4)
    guesses.push_back({kept[0], kept[1], kept[2], kept[3]});
  guesses.push_back({divisors.back(), 1, 4, 8192});  // Llama 3.1 to 3.3.
  guesses.push_back({divisors.back(), 1, 1, 8192});  // Llama 4 Scout.
  const auto close = [](float a, float b) { return std::fabs(a - b) <= 1e-4F * a; };
  for (const Llama3& guess : guesses) {
    if (!std::ranges::equal(guess.divisors(theta, 2 * divisors.size()), divisors, close)) continue;
    scaling.set_text("rope_type", "llama3");
    scaling.set_real("factor", guess.factor, false);
    scaling.set_real("low_freq_factor", guess.low, false);
    scaling.set_real("high_freq_factor", guess.high, false);
    scaling.set(kOriginalField,
                fmt::format("{:.0f}", std::isfinite(guess.context) ? guess.context : 0));
    return;
  }
  throw unknown_frequencies(stored);
}

void restore_proportional(const Stored& stored, const std::vector<float>& divisors,
                          Fields& scaling) {
  const auto unrotated =
      std::ranges::find_if(divisors, [&](float one) { return one != divisors[0]; });
  if (!std::all_of(unrotated, divisors.end(), [](float one) { return one == kUnrotated; }))
    throw unknown_frequencies(stored);
  scaling.set_text("rope_type", "proportional");
  if (divisors[0] != 1) scaling.set_real("factor", divisors[0]);
  scaling.set_real(
      "partial_rotary_factor",
      static_cast<double>(unrotated - divisors.begin()) / static_cast<double>(divisors.size()),
      false);
}

void restore_yarn(const Rope& support, const Stored& stored, double factor, Fields& scaling) {
  if (const auto original = stored.count(kOriginalKey))
    scaling.set_count(kOriginalField, *original);
  double magnitude = yarn_magnitude(factor);
  if (const double multiplier = stored.number(kLogMultiplierKey).value_or(0); multiplier != 0) {
    const bool is_deepseek = support.yarn == Rope::Yarn::deepseek;
    scaling.set_real("mscale", is_deepseek ? 10 * multiplier : 1);
    scaling.set_real("mscale_all_dim", is_deepseek ? 10 * multiplier : multiplier);
    magnitude = is_deepseek ? 1 : magnitude / yarn_magnitude(factor, multiplier);
  }
  if (const auto more = stored.number(kMagnitudeKey))
    scaling.set_real("attention_factor", *more * magnitude);
  for (const auto& [field, usual] : {std::pair("beta_fast", 32.0), {"beta_slow", 1.0}}) {
    const double beta = stored.number(fmt::format("rope.scaling.yarn_{}", field)).value_or(usual);
    if (beta != usual) scaling.set_real(field, beta);
  }
  if (stored.kept("truncate").flag() == false) scaling.set_flag("truncate", false);
}

Fields scaling_of(const Rope& support, const Stored& stored, double theta) {
  Fields scaling;
  scaling.set_text("rope_type", "default");
  const std::string_view kind = stored.text("rope.scaling.type");
  const double factor =
      stored.number("rope.scaling.factor").value_or(stored.number("rope.scale_linear").value_or(0));
  const auto list_text = [](const std::vector<float>& values) {
    return gguf::list_entry({}, DType::F32, std::vector<double>(values.begin(), values.end())).text;
  };
  if (const std::vector<float> divisors = read_vector(stored, kFrequencies); !divisors.empty()) {
    has_word(support.kinds, "proportional") ? restore_proportional(stored, divisors, scaling)
                                            : restore_llama3(stored, divisors, theta, scaling);
  } else if (const std::vector<float> longer = read_vector(stored, kLongFactors); !longer.empty()) {
    scaling.set_text("rope_type", "longrope");
    scaling.set("long_factor", list_text(longer));
    scaling.set("short_factor", list_text(read_vector(stored, kShortFactors)));
    scaling.set_real("attention_factor", stored.number(kMagnitudeKey).value_or(1));
  } else if (factor != 0 && kind != "none") {
    scaling.set_text("rope_type", kind.empty() ? "linear" : kind);
    scaling.set_real("factor", factor);
    if (kind == "yarn") restore_yarn(support, stored, factor, scaling);
  }
  if (support.yarn == Rope::Yarn::mistral) {
    scaling.set_real("llama_4_scaling_beta",
                     stored.number("attention.temperature_scale").value_or(0));
    scaling.set_count(
        kOriginalField,
        stored.count(kOriginalKey).value_or(stored.count("context_length").value_or(0)));
  }
  if (Counts sections = stored.counts("rope.dimension_sections"); support.has_sections) {
    sections.resize(3);
    scaling.set_counts("mrope_section", sections);
  }
  return scaling;
}

}  // namespace

// Where it can, this takes the older form, which every version of transformers reads.
void restore(const Rope& support, const Stored& stored, Fields& fields) {
  const double theta = stored.number("rope.freq_base").value_or(kUsualTheta);
  const double local = support.local == Rope::Local::own_base
                           ? stored.number("rope.freq_base_swa").value_or(kUsualTheta)
                           : theta;
  Fields scaling = scaling_of(support, stored, theta);
  if (has_word(support.kinds, "proportional") || support.local == Rope::Local::same_base) {
    Fields sliding;
    sliding.set_text("rope_type", "default");
    sliding.set_real("rope_theta", local);
    scaling.set_real("rope_theta", theta);
    Fields both;
    both.set("full_attention", scaling.to_json());
    both.set("sliding_attention", sliding.to_json());
    fields.set("rope_parameters", both.to_json());
    return;
  }
  fields.set_real("rope_theta", theta);
  if (support.local == Rope::Local::own_base) fields.set_real("rope_local_base_freq", local);
  if (const auto original = stored.count(kOriginalKey);
      original && has_word(support.kinds, "longrope"))
    fields.set_count(kOriginalField, *original);
  if (support.may_be_partial) {
    const double head = stored.number("attention.key_length")
                            .value_or(stored.number("embedding_length").value_or(0) /
                                      stored.number("attention.head_count").value_or(1));
    fields.set_real("partial_rotary_factor",
                    stored.number("rope.dimension_count").value_or(head) / head, false);
  }
  // With no scaling in the config, gpt-oss would get one.
  const Json made = scaling.parsed();
  if (made.members().size() > 1 || support.yarn == Rope::Yarn::openai)
    fields.set("rope_scaling", scaling.to_json());
}

}  // namespace anyweights::llm::rotary
