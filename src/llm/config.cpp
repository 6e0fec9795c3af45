#include "llm/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "anyweights/json_writer.h"
#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"

namespace anyweights::llm {
namespace {

const Architecture& architecture_of(const std::string& name, const Json& json) {
  std::string_view type = json["model_type"].text().value_or("");
  if (type == "gemma3") type = "gemma3_text";
  const std::vector<Json> classes = json["architectures"].items();
  const std::string_view class_name = classes.empty() ? "" : classes[0].text().value_or("");
  // A class of the model's own may compute anything, whatever type it claims to be of.
  const auto is_of_family = [&](const Architecture& architecture) {
    const std::string_view family =
        architecture.model_type.substr(0, architecture.model_type.find('_'));
    return class_name.empty() || lowercase(class_name).starts_with(family);
  };
  for (const Architecture& architecture : architectures()) {
    if (type.empty() ? class_name == architecture.class_name
                     : type == architecture.model_type && is_of_family(architecture)) {
      return architecture;
    }
  }
  throw unsupported(
      name,
      fmt::format("is of the architecture {} (model type {}), which has no mapping to GGUF",
                  quote(class_name), quote(type)),
      "these have: " + known_model_types() + ". llama.cpp's own converter knows more.");
}

}  // namespace

Config::Config(std::string name, Json json) : name_(std::move(name)), top_(std::move(json)) {
  if (!top_.is_object()) throw damaged(name_, "it is not a JSON object");
  architecture_ = &architecture_of(name_, top_);
  defaults_ = Json::parse(architecture_->defaults);
  aliases_ = Json::parse(architecture_->aliases);
}

Json Config::operator[](std::string_view field) const {
  const std::string_view alias = aliases_[field].text().value_or(field);
  for (const Json& level : {top_["text_config"], top_}) {
    for (const std::string_view key : {field, alias}) {
      if (Json value = level[key]; value.exists()) return value;
    }
  }
  return defaults_[field];
}

std::uint64_t Config::count(std::string_view field) const {
  const Json given = (*this)[field];
  std::uint64_t value = given.count().value_or(0);
  if (!given && field == "head_dim") value = count("hidden_size") / count("num_attention_heads");
  if (!given && field == "num_key_value_heads") value = count("num_attention_heads");
  if (!given && field == "intermediate_size") value = 4 * count("hidden_size");
  if (value == 0 || value > std::numeric_limits<std::int32_t>::max()) {
    throw damaged(name_, fmt::format("{} is {}, and not a size", field, quote(given.to_json())),
                  "correct it, or fetch the file again.");
  }
  return value;
}

double Config::positive(const Json& value, std::string_view field) const {
  const double number = value.number().value_or(0);
  if (number > 0 && number <= std::numeric_limits<float>::max()) return number;
  throw damaged(name_,
                fmt::format("{} is {}, and not a number above 0", field, quote(value.to_json())),
                "correct it, or fetch the file again.");
}

Error Config::refusal(std::string_view field, const Json& value, std::string_view needed) const {
  return unsupported(
      name_,
      fmt::format("has {} = {}, which llama.cpp would compute wrongly for {}", field,
                  quote(value.text() ? std::string(*value.text()) : value.to_json()),
                  architecture_->gguf_name),
      needed.empty() ? "keep this model in safetensors."
                     : fmt::format("it always takes {}; keep this model in safetensors.", needed));
}

void Fields::set(std::string_view field, std::string json) {
  std::erase_if(fields_, [&](const auto& entry) { return entry.first == field; });
  fields_.emplace_back(field, std::move(json));
}

void Fields::set_text(std::string_view field, std::string_view text) {
  set(field, JsonWriter(JsonWriter::Style::compact).text(text).take());
}

void Fields::set_real(std::string_view field, double value, bool single) {
  set(field, single ? real_text(static_cast<float>(value)) : real_text(value));
}

std::string Fields::to_json() const {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object();
  for (const auto& [field, value] : fields_) {
    json.key(field).plain(value.starts_with('{') ? Json::parse(value).to_json() : value);
  }
  return json.end_object().take();
}

std::string known_model_types() {
  std::string list;
  for (const Architecture& architecture : architectures()) {
    list.append(list.empty() ? "" : ", ").append(architecture.model_type);
  }
  return list;
}

}  // namespace anyweights::llm
