// What the files beside a model say about its quantization.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "anyweights/checkpoint.h"
#include "codecs/json.h"

namespace anyweights::schemes {

class Settings {
 public:
  /// `part` is a subfolder with its slash, or empty. A file that is not JSON says nothing.
  Settings(const ModelFolder& folder, const std::string& part, const Limits& limits);

  /// As `quant_method` spells it. Empty if nothing says that the model is quantized.
  const std::string& method() const { return method_; }

  /// The error, if one of the files exists but could not be parsed.
  const std::optional<Error>& damage() const { return damage_; }

  /// A field of the quantization config, from whichever file has it.
  Json operator[](std::string_view key) const;
  std::string_view text(std::string_view key) const { return (*this)[key].text().value_or(""); }

  /// A field of the model's own config, or of that of its text model.
  Json of_model(std::string_view key) const;

  /// The type that the model computes in, if that is F32, F16 or BF16.
  std::optional<DType> dtype() const;

  /// Whether both have the same method, and the same fields.
  bool agrees_with(const Settings& other) const;

  /// For a scheme that describes itself in the weights' own file.
  void declare(std::string method, const Json& fields);

 private:
  void add(const Json& fields);

  std::optional<Error> damage_;
  Json config_;
  std::string method_;
  std::map<std::string, Json, std::less<>> fields_;
};

/// Takes the scheme out of the config, and drops the files that only describe it.
void remove_settings(ModelFolder& folder, const std::string& part, const Limits& limits);

/// Adds `json` to the config under `key`.
void add_setting(ModelFolder& folder, std::string_view key, const std::string& json,
                 const Limits& limits);

}  // namespace anyweights::schemes
