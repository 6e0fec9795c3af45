#include "llm/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/architectures.h"

namespace anyweights::llm {
namespace {

// How the classes of transformers end.
constexpr std::string_view kTasks =
    "Model TextModel EncoderModel LMHeadModel DoubleHeadsModel ForCausalLM "
    "ForConditionalGeneration "
    "WithLMHeadModel ForMaskedLM ForPreTraining ForSequenceClassification ForTokenClassification "
    "ForQuestionAnswering ForMultipleChoice ForNextSentencePrediction";

// Empty unless it is a class that transformers has for the family.
std::string_view task_in(std::string_view class_name, const Architecture& architecture,
                         std::string_view stem) {
  if (!lowercase(class_name).starts_with(lowercase(stem))) return {};
  std::string_view task = class_name.substr(stem.size());
  if (task.starts_with("TextFor")) task.remove_prefix(4);
  if (task == "EncoderModel" && architecture.usual_class != task) return {};
  return has_word(kTasks, task) ? task : "";
}

std::string_view class_of(const Json& json) {
  const std::vector<Json> classes = json["architectures"].items();
  return classes.empty() ? "" : classes[0].text().value_or("");
}

std::string_view type_of(const Json& json) {
  if (const auto type = json["model_type"].text()) return *type;
  for (const Architecture& architecture : families().texts) {
    if (!task_in(class_of(json), architecture, architecture.stem).empty())
      return architecture.model_type;
  }
  return {};
}

Error no_mapping(const std::string& name, std::string_view class_name, std::string_view type) {
  return unsupported(
      name,
      fmt::format("is of the architecture {} (model type {}), which has no mapping to GGUF",
                  quote(class_name), quote(type)),
      "`anyweights formats` lists those that have one. llama.cpp's own converter knows more.");
}

}  // namespace

Config::Config(std::string name, const Json& json) : name_(std::move(name)) {
  if (!json.is_object()) throw damaged(name_, "it is not a JSON object");
  const Json text = json["text_config"];
  if (text.is_object()) levels_.push_back(text);
  levels_.push_back(json);

  std::string_view type = type_of(json);
  const auto& multimodals = families().multimodals;
  const auto whole = std::ranges::find(multimodals, type, &Multimodal::model_type);
  if (whole != multimodals.end()) {
    multimodal_ = &*whole;
    const std::string_view given = text["model_type"].text().value_or(type);
    type = given == type ? words_of(whole->text_types).front() : given;
    if (!has_word(whole->text_types, type)) throw no_mapping(name_, class_of(json), type);
  }
  const Architecture* architecture = architecture_of_type(type, levels_.front());
  if (architecture == nullptr) throw no_mapping(name_, class_of(json), type);
  set_architecture(*architecture);
  find_task(json, multimodal_ != nullptr ? multimodal_->stem : architecture->stem);
}

Config::Config(std::string name, const Architecture& architecture, std::vector<Json> levels)
    : name_(std::move(name)), levels_(std::move(levels)) {
  set_architecture(architecture);
  if (!architecture.stem.empty()) find_task(levels_.front(), architecture.stem);
}

void Config::set_architecture(const Architecture& architecture) {
  architecture_ = &architecture;
  defaults_ = Json::parse(architecture.defaults);
  aliases_ = Json::parse(architecture.aliases);
}

// Rejects classes from custom code, which may compute anything whatever their `model_type` says.
void Config::find_task(const Json& json, std::string_view stem) {
  const auto checked = [&](std::string_view class_name) {
    for (const std::string_view start : {stem, architecture_->stem}) {
      if (const auto task = task_in(class_name, *architecture_, start); !task.empty()) return task;
    }
    throw no_mapping(name_, class_name, type_of(json));
  };
  task_ = class_of(json).empty() ? architecture_->usual_class : checked(class_of(json));
  for (const auto& [loader, place] : json["auto_map"].members()) {
    const std::string_view path = place.text().value_or("");
    if (loader.starts_with("AutoModel")) checked(path.substr(path.rfind('.') + 1));
  }
}

void Config::attach(const std::string& section, std::vector<Json> levels) {
  sections_[section] = std::move(levels);
}

Json Config::operator[](std::string_view field) const {
  const std::string_view alias = aliases_[field].text().value_or(field);
  asked_->fields.emplace(field);
  asked_->fields.emplace(alias);
  const std::size_t colon = field.find(':');
  const auto section = sections_.find(field.substr(0, colon));
  const bool is_outside = colon != std::string_view::npos && section != sections_.end();
  for (const Json& level : is_outside ? section->second : levels_) {
    for (const std::string_view key : {field, alias}) {
      if (Json value = level[is_outside ? key.substr(colon + 1) : key]; value.exists())
        return value;
    }
  }
  return defaults_[field];
}

bool Config::is_on(std::string_view field) const {
  const Json value = (*this)[field];
  if (value && !value.flag() && !value.number()) {
    throw damaged(name_,
                  fmt::format("{} is {}, and not true or false", field, quote(value.to_json())),
                  "correct it, or fetch the file again.");
  }
  return value.flag().value_or(value.number().value_or(0) != 0);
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

std::uint64_t Config::count_or_zero(std::string_view field) const {
  const Json given = (*this)[field];
  return !given || given.count() == 0 ? 0 : count(field);
}

std::uint64_t Config::layers(std::string_view field) const {
  require(count(field) <= kMostLayers, field);
  return count(field);
}

double Config::positive(const Json& value, std::string_view field) const {
  const double number = value.number().value_or(0);
  if (number >= std::numeric_limits<float>::min() && number <= std::numeric_limits<float>::max())
    return number;
  throw damaged(name_,
                fmt::format("{} is {}, and not a number above 0", field, quote(value.to_json())),
                "correct it, or fetch the file again.");
}

// The text model and the whole may disagree. Then a head that is stored decides.
bool Config::is_tied() const {
  constexpr std::string_view kField = "tie_word_embeddings";
  const Json of_whole = levels_.back()[kField];
  return is_on(kField) ||
         of_whole.flag().value_or(multimodal_ != nullptr && multimodal_->usually_ties);
}

std::string Config::prefix() const { return std::string(is_bare() ? "" : architecture_->prefix); }

Error Config::refusal(std::string_view field, const Json& value, std::string_view needed) const {
  return unsupported(
      name_,
      fmt::format("has {} = {}, which llama.cpp would compute wrongly for {}",
                  field.substr(field.find(':') + 1),
                  quote(value.text() ? std::string(*value.text()) : value.to_json()),
                  architecture_->gguf_name),
      needed.empty() ? "keep this model in safetensors."
                     : fmt::format("it always takes {}; keep this model in safetensors.", needed));
}

void Config::require(bool holds, std::string_view field, std::string_view needed) const {
  if (!holds) throw refusal(field, (*this)[field], needed);
}

std::vector<std::string_view> words_of(std::string_view list) {
  std::vector<std::string_view> words;
  for (std::size_t at = 0; at < list.size();) {
    const std::size_t end = std::min(list.find(' ', at), list.size());
    words.push_back(list.substr(at, end - at));
    at = end + 1;
  }
  return words;
}

}  // namespace anyweights::llm
