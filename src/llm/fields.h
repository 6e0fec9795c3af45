#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codecs/json.h"

namespace anyweights::llm {

/// The fields of a small JSON object that is being made. Each value is JSON text.
class Fields {
 public:
  void set(std::string_view field, std::string json);
  void set_text(std::string_view field, std::string_view text);
  void set_count(std::string_view field, std::uint64_t value) { set(field, std::to_string(value)); }
  void set_flag(std::string_view field, bool value) { set(field, value ? "true" : "false"); }
  /// With a decimal point, since transformers checks the type of some.
  void set_real(std::string_view field, double value, bool single = true);
  void set_texts(std::string_view field, const std::vector<std::string>& texts);
  void set_counts(std::string_view field, const std::vector<std::uint64_t>& counts);

  /// Sets each field of a JSON object that this one lacks.
  void fill_from(const Json& object);
  /// `names` is a JSON object, from old names to new ones.
  void rename(const Json& names);
  /// Removes the fields whose names start so, and gives them without that.
  Fields take(std::string_view start);

  bool contains(std::string_view field) const;
  bool empty() const { return fields_.empty(); }
  /// Indented, with a field in each line.
  std::string to_json() const;
  Json parsed() const { return Json::parse(to_json()); }

 private:
  std::vector<std::pair<std::string, std::string>> fields_;
};

/// One JSON object with the fields of both. Those of the second win.
std::string merged(std::string_view first, std::string_view second);

}  // namespace anyweights::llm
