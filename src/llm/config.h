// config.json, as transformers would understand it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codecs/json.h"
#include "llm/architectures.h"

namespace anyweights::llm {

constexpr std::uint64_t kMostLayers = 4096;

class Config {
 public:
  /// Throws if the architecture is not in the table. `name` stands for it in messages.
  Config(std::string name, Json json);

  const std::string& name() const { return name_; }
  const Architecture& architecture() const { return *architecture_; }

  /// Under the architecture's own name for it too, in `text_config` too, and failing that its
  /// default.
  Json operator[](std::string_view field) const;
  bool is_on(std::string_view field) const { return (*this)[field].flag().value_or(false); }

  /// Positive, and within 32 bits. Sizes that follow from others are worked out if they are absent.
  std::uint64_t count(std::string_view field) const;
  /// `value`, which stands under `field` somewhere in the file, as a number above zero.
  double positive(const Json& value, std::string_view field) const;

  /// "FILE sets FIELD to VALUE, which llama.cpp would compute wrongly."
  Error refusal(std::string_view field, const Json& value, std::string_view needed = {}) const;

 private:
  std::string name_;
  Json top_;
  const Architecture* architecture_ = nullptr;
  Json defaults_;
  Json aliases_;
};

/// The fields of a JSON object that is being made. Each value is JSON text.
class Fields {
 public:
  void set(std::string_view field, std::string json);
  void set_text(std::string_view field, std::string_view text);
  /// With a decimal point, since transformers checks the type of some.
  void set_real(std::string_view field, double value, bool single = true);

  bool empty() const { return fields_.empty(); }
  std::string to_json() const;

 private:
  std::vector<std::pair<std::string, std::string>> fields_;
};

/// "llama, mistral, ..."
std::string known_model_types();

}  // namespace anyweights::llm
