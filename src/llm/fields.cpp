#include "llm/fields.h"

#include <algorithm>
#include <cmath>

#include "anyweights/json_writer.h"
#include "core/numbers.h"

namespace anyweights::llm {

void Fields::set(std::string_view field, std::string json) {
  std::erase_if(fields_, [&](const auto& entry) { return entry.first == field; });
  fields_.emplace_back(field, std::move(json));
}

void Fields::set_text(std::string_view field, std::string_view text) {
  set(field, JsonWriter(JsonWriter::Style::compact).text(text).take());
}

void Fields::set_real(std::string_view field, double value, bool single) {
  if (!std::isfinite(single ? static_cast<float>(value) : value)) {
    set(field, "null");
  } else {
    set(field, single ? real_text(static_cast<float>(value)) : real_text(value));
  }
}

void Fields::set_texts(std::string_view field, const std::vector<std::string>& texts) {
  set(field, JsonWriter(JsonWriter::Style::compact).texts(texts).take());
}

void Fields::set_counts(std::string_view field, const std::vector<std::uint64_t>& counts) {
  set(field, JsonWriter(JsonWriter::Style::compact).integers(counts).take());
}

void Fields::fill_from(const Json& object) {
  for (const auto& [field, value] : object.members()) {
    if (!contains(field)) set(field, value.to_json());
  }
}

void Fields::rename(const Json& names) {
  for (auto& [field, value] : fields_) {
    if (const auto name = names[field].text()) field = *name;
  }
}

Fields Fields::take(std::string_view start) {
  Fields taken;
  std::erase_if(fields_, [&](const auto& entry) {
    if (entry.first.starts_with(start)) taken.set(entry.first.substr(start.size()), entry.second);
    return entry.first.starts_with(start);
  });
  return taken;
}

bool Fields::contains(std::string_view field) const {
  return std::ranges::any_of(fields_, [&](const auto& entry) { return entry.first == field; });
}

std::string Fields::to_json() const {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object();
  for (const auto& [field, value] : fields_) {
    json.key(field).plain(value.starts_with("{\n") ? Json::parse(value).to_json() : value);
  }
  return json.end_object().take();
}

std::string merged(std::string_view first, std::string_view second) {
  Fields fields;
  fields.fill_from(Json::parse(second));
  fields.fill_from(Json::parse(first));
  return fields.to_json();
}

}  // namespace anyweights::llm
