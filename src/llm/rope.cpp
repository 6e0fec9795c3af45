#include "llm/rope.h"

#include <fmt/format.h>

#include <set>

#include "core/errors.h"
#include "core/names.h"
#include "formats/gguf/metadata.h"
#include "llm/architectures.h"
#include "llm/rope_scaling.h"

namespace anyweights::llm {
namespace rotary {
namespace {

class Writer {
 public:
  Writer(const Rope& support, const Config& config, Header& header)
      : support_(support), config_(config), header_(header) {
    Json parameters = config["rope_parameters"];
    if (!parameters) parameters = Json::parse(config.architecture().defaults)["rope_parameters"];
    const bool by_layer = parameters["full_attention"].is_object();
    config.require(!by_layer || support.local != Rope::Local::like_others, "rope_parameters");
    local_ = parameters["sliding_attention"];
    scaling_ = config["rope_scaling"];
    if (by_layer) shared_ = parameters["full_attention"];
    if (scaling_.members().empty() && (!scaling_ || scaling_.is_object()))
      scaling_ = by_layer ? shared_ : parameters;
    if (scaling_ && !scaling_.is_object()) throw config.refusal("rope_scaling", scaling_);
  }

  void write() {
    const Json given = anywhere("rope_theta");
    const double theta = given.exists() ? config_.positive(given, "rope_theta") : kUsualTheta;
    const std::string_view kind = checked_kind();
    header_.set_real("rope.freq_base", theta);
    header_.set_count("rope.dimension_count", allows("proportional") ? head() : dimensions());
    if (support_.local != Rope::Local::like_others) write_local(theta);
    if (support_.has_sections) write_sections();

    if (kind == "linear" || kind == "yarn") {
      header_.set_text("rope.scaling.type", kind);
      header_.set_real("rope.scaling.factor", needed("factor"));
    }
    if (kind == "yarn") write_yarn();
    if (kind == "llama3") write_llama3(theta);
    if (allows("longrope")) header_.set_count(kOriginalKey, original_context());
    if (kind == "longrope") write_longrope();
    if (allows("proportional")) write_proportional(kind == "proportional");
    if (support_.yarn == Rope::Yarn::mistral &&
        own("llama_4_scaling_beta").number().value_or(0) != 0) {
      header_.set_count(kOriginalKey, original_context());
      header_.set_real("attention.temperature_scale", needed("llama_4_scaling_beta"));
    }
    pass_over_the_rest();
  }

 private:
  Json own(std::string_view field) {
    asked_.emplace(field);
    return scaling_[field];
  }

  Json anywhere(std::string_view field) {
    Json outer = config_[field];
    if (own(field).exists()) return own(field);
    return shared_[field].exists() ? shared_[field] : outer;
  }

  double needed(std::string_view field) { return config_.positive(own(field), field); }
  double given_or(std::string_view field, double usual) {
    return own(field) ? needed(field) : usual;
  }
  bool allows(std::string_view kind) const { return has_word(support_.kinds, kind); }

  static Json kind_of(const Json& rope) {
    return rope["rope_type"] ? rope["rope_type"] : rope["type"];
  }

  std::string_view checked_kind() const {
    const Json given = kind_of(scaling_);
    std::string_view kind = given ? given.text().value_or("") : "default";
    // The first releases of Phi-3 and of Qwen-VL had other names.
    if ((kind == "su" || kind == "yarn") && scaling_["long_factor"]) kind = "longrope";
    if (kind == "mrope" && support_.has_sections) kind = "default";
    if (!allows(kind)) throw config_.refusal("rope_type", given);
    return kind;
  }

  std::uint64_t head() const {
    const std::uint64_t size =
        support_.head != nullptr ? support_.head(config_) : config_.count("head_dim");
    config_.require(size <= kMostDimensions && size % 2 == 0, "head_dim");
    return size;
  }

  std::uint64_t dimensions() {
    const Json given = anywhere("partial_rotary_factor");
    const auto size = static_cast<double>(head());
    double part = given ? config_.positive(given, "partial_rotary_factor") : 1;
    if (!given && support_.may_be_partial && config_["rotary_dim"])
      part = static_cast<double>(config_.count("rotary_dim")) / size;
    if (part > 1 || (part < 1 && !support_.may_be_partial) || size * part < 2)
      throw config_.refusal("partial_rotary_factor", given, "1");
    return static_cast<std::uint64_t>(size * part);
  }

  std::uint64_t original_context() {
    const auto context = static_cast<double>(config_.count("max_position_embeddings"));
    const double given = given_or(kOriginalField, context);
    if (config_[kOriginalField]) return config_.count(kOriginalField);
    return static_cast<std::uint64_t>(std::clamp(given, 2.0, 0x1p30));
  }

  void write_local(double theta) {
    if (kind_of(local_).text().value_or("default") != "default")
      throw config_.refusal("rope_type of sliding_attention", kind_of(local_), "default");
    if (const Json part = local_["partial_rotary_factor"]; part && part.number() != 1)
      throw config_.refusal("partial_rotary_factor of sliding_attention", part, "1");
    const Json outer = config_["rope_local_base_freq"];
    const Json given = local_["rope_theta"].exists() ? local_["rope_theta"] : outer;
    const double base = config_.positive(given, "rope_theta of sliding_attention");
    if (support_.local == Rope::Local::own_base) {
      header_.set_real("rope.freq_base_swa", base);
    } else if (base != theta) {
      throw config_.refusal("rope_theta of sliding_attention", given, "that of the other layers");
    }
  }

  void write_sections() {
    const Json given = anywhere("mrope_section");
    Counts sections;
    for (const Json& section : given.items()) sections.push_back(section.count().value_or(0));
    if (sections.size() != 3 || std::ranges::count(sections, 0) > 0)
      throw config_.refusal("mrope_section", given);
    sections.push_back(0);
    header_.set_counts("rope.dimension_sections", sections);
  }

  void write_ramp() {
    for (const auto& [field, usual] : {std::pair("beta_fast", 32.0), {"beta_slow", 1.0}}) {
      const double beta = given_or(field, usual);
      if (beta == usual) continue;
      if (support_.yarn != Rope::Yarn::mistral && support_.yarn != Rope::Yarn::deepseek)
        throw config_.refusal(field, own(field), fmt::format("{}", usual));
      header_.set_real(fmt::format("rope.scaling.yarn_{}", field), beta);
      if (support_.yarn == Rope::Yarn::mistral) continue;
      header_.model.notes.add(
          "engine_needs_flag",
          fmt::format("llama.cpp ignores this model's {} unless it is run with --yarn-beta-{} {}.",
                      field, std::string_view(field).substr(5), beta));
    }
    if (own("truncate").flag() != false) return;
    if (support_.yarn != Rope::Yarn::openai)
      throw config_.refusal("truncate", own("truncate"), "true");
    header_.kept.set_flag("truncate", false);
    header_.model.notes.add(
        "rope_differs",
        "llama.cpp rounds the ends of YaRN's ramp, as it does for every GGUF of "
        "this model, so its results differ a little from transformers'.");
  }

  void write_yarn() {
    write_ramp();
    header_.set_count(kOriginalKey, original_context());
    const double factor = needed("factor");
    const double strength = own("mscale").number().value_or(0);
    const double overall = own("mscale_all_dim").number().value_or(0);
    const double wanted = given_or(
        "attention_factor", strength > 0 && overall > 0
                                ? yarn_magnitude(factor, strength) / yarn_magnitude(factor, overall)
                                : yarn_magnitude(factor));
    if (support_.yarn == Rope::Yarn::deepseek) {
      // llama.cpp would scale the whole head by a magnitude that is meant for its rotated part.
      if (wanted != 1 || overall <= 0)
        throw config_.refusal("mscale", own("mscale"), "mscale_all_dim");
      header_.set_real(kLogMultiplierKey, 0.1 * overall);
      return;
    }
    const bool divides = support_.yarn == Rope::Yarn::mistral && overall > 0;
    if (divides) header_.set_real(kLogMultiplierKey, overall);
    // llama.cpp multiplies this with the magnitude that it works out.
    const double ratio =
        wanted / (yarn_magnitude(factor) / (divides ? yarn_magnitude(factor, overall) : 1));
    if (ratio != 1) header_.set_real(kMagnitudeKey, ratio);
  }

  void write_llama3(double theta) {
    const Llama3 rope{needed("factor"), needed("low_freq_factor"), needed("high_freq_factor"),
                      static_cast<double>(original_context())};
    if (rope.high < rope.low) throw config_.refusal("high_freq_factor", own("high_freq_factor"));
    header_.add_vector(kFrequencies, rope.divisors(theta, dimensions()));
    header_.model.metadata.set(gguf::list_entry(
        kLlama3Key, DType::F64, std::vector{rope.factor, rope.low, rope.high, rope.context}));
  }

  void write_longrope() {
    for (const auto& [name, field] :
         {std::pair(kLongFactors, "long_factor"), {kShortFactors, "short_factor"}}) {
      std::vector<float> factors;
      for (const Json& item : own(field).items()) {
        factors.push_back(static_cast<float>(config_.positive(item, field)));
      }
      if (factors.size() != dimensions() / 2) {
        throw damaged(config_.name(), fmt::format("{} has {} numbers and not {}", field,
                                                  factors.size(), dimensions() / 2));
      }
      header_.add_vector(name, factors);
    }
    const auto original = static_cast<double>(original_context());
    const double factor = given_or(
        "factor", static_cast<double>(config_.count("max_position_embeddings")) / original);
    const double implied = factor <= 1 ? 1 : std::sqrt(1 + (std::log(factor) / std::log(original)));
    header_.set_real(kMagnitudeKey, given_or("attention_factor", implied));
  }

  // The first pairs rotate at the frequencies of a whole head, and the rest do not rotate.
  void write_proportional(bool is_asked_for) {
    std::vector<float> divisors(is_asked_for ? dimensions() / 2 : head() / 2,
                                static_cast<float>(is_asked_for ? given_or("factor", 1) : 1));
    divisors.resize(head() / 2, kUnrotated);
    header_.add_vector(kFrequencies, divisors);
  }

  void pass_over_the_rest() const {
    for (const auto& [field, value] : scaling_.members()) {
      if (value && !asked_.contains(field) &&
          !has_word("type rope_type mrope_interleaved max_position_embeddings", field))
        config_.pass_over(fmt::format("rope_parameters.{}", field));
    }
  }

  const Rope& support_;
  const Config& config_;
  Header& header_;
  Json scaling_;
  Json shared_;  // The parameters of the full-attention layers, if each kind has its own.
  Json local_;
  std::set<std::string, std::less<>> asked_;
};

}  // namespace
}  // namespace rotary

Setting rope(const Rope& support) {
  return {[support](const Config& config, Header& header) {
            rotary::Writer(support, config, header).write();
          },
          [support](const Stored& stored, Fields& fields) {
            rotary::restore(support, stored, fields);
          }};
}

bool is_rope_tensor(std::string_view name) {
  return name == rotary::kFrequencies || name == rotary::kLongFactors ||
         name == rotary::kShortFactors;
}

}  // namespace anyweights::llm
