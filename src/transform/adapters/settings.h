// What an adapter says of itself, in adapter_config.json or in its metadata.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/checkpoint.h"
#include "codecs/json.h"

namespace re2 {
class RE2;
}

namespace anyweights::adapters {

constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr std::string_view kPeftPrefix = "base_model.model.";

class Settings {
 public:
  enum class Writer : std::uint8_t { other, peft, mlx, llama_cpp };

  explicit Settings(const Checkpoint& adapter);

  Writer writer() const { return writer_; }

  /// Throws if the adapter is of a variant that adding factors would get wrong, or that is not
  /// known.
  void check() const;

  /// A field of PEFT's config. In a file of diffusers, each part of the pipeline has its own.
  Json field(std::string_view key, std::string_view module = {}) const;

  /// What a product of this rank is multiplied by. Empty if only the module itself can say.
  /// `module` is the path that the adapter has for it.
  std::optional<double> scale_of(const std::string& module, std::uint64_t rank) const;

  /// Whether it has PEFT's keys but no config, so that alpha is assumed to equal the rank. Some
  /// trainers write such files.
  bool guesses_alpha() const { return guesses_alpha_; }

  /// Whether the tensor of this key lies in one of PEFT's `modules_to_save`.
  bool saves(std::string_view key) const;

  /// Whether PEFT was of a version that took all stacked experts as [experts, inputs, outputs].
  bool has_old_experts() const;
  std::optional<std::uint64_t> rank_of_experts() const;

  /// The model that it names as its base. May be empty.
  const std::string& base() const { return base_; }
  /// The base as an argument for a command in a hint, or else "BASE".
  std::string base_as_argument() const;

 private:
  Error refusal(std::string_view key, const Json& value, std::string_view advice = {}) const;
  std::optional<double> number_for(const std::string& module, std::string_view key,
                                   std::string_view patterns) const;

  std::string name_;
  Json config_;
  Writer writer_ = Writer::other;
  bool is_in_metadata_ = false;
  bool guesses_alpha_ = false;
  bool lacks_config_ = false;
  double gguf_alpha_ = 0;
  std::string base_;
  using Patterns = std::vector<std::pair<std::shared_ptr<const re2::RE2>, Json>>;
  mutable std::map<std::string, Patterns> patterns_;
};

}  // namespace anyweights::adapters
