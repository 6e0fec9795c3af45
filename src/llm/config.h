// config.json, as transformers would understand it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codecs/json.h"

namespace anyweights::llm {

struct Architecture;
struct Multimodal;

constexpr std::uint64_t kMostLayers = 4096;

/// Records which fields were read, so it is not thread-safe. Copies share that record.
class Config {
 public:
  /// The config of the text model in `json`. Throws if its architecture or class is not known.
  /// `name` stands for it in messages.
  Config(std::string name, const Json& json);
  Config(std::string name, const Architecture& architecture, std::vector<Json> levels);

  const std::string& name() const { return name_; }
  const Architecture& architecture() const { return *architecture_; }
  /// Null for a text model that stands alone.
  const Multimodal* multimodal() const { return multimodal_; }
  /// The objects that are searched for a field, in order.
  const std::vector<Json>& levels() const { return levels_; }

  /// Lets "SECTION:FIELD" be looked up in `levels`.
  void attach(const std::string& section, std::vector<Json> levels);

  /// Looks for `field` and for the architecture's alias of it, and falls back to the default.
  Json operator[](std::string_view field) const;
  bool is_on(std::string_view field) const;

  /// Positive, and within 32 bits. Sizes that follow from others are worked out if they are absent.
  std::uint64_t count(std::string_view field) const;
  /// Null counts as zero.
  std::uint64_t count_or_zero(std::string_view field) const;
  std::uint64_t layers(std::string_view field = "num_hidden_layers") const;
  double positive(std::string_view field) const { return positive((*this)[field], field); }
  /// `value`, which stands under `field` somewhere in the file, as a number above zero.
  double positive(const Json& value, std::string_view field) const;

  /// What follows the stem in the name of its class: "ForCausalLM".
  const std::string& task() const { return task_; }
  /// Whether the class has no head of any kind.
  bool is_bare() const {
    return task_ == "Model" || task_ == "TextModel" || task_ == "EncoderModel";
  }
  bool is_classifier() const { return task_ == "ForSequenceClassification"; }
  bool is_tied() const;
  /// What comes before the names of all but the head.
  std::string prefix() const;

  /// "FILE has FIELD = VALUE, which llama.cpp would compute wrongly."
  Error refusal(std::string_view field, const Json& value, std::string_view needed = {}) const;
  /// Throws the `refusal` for the field's value unless `holds`.
  void require(bool holds, std::string_view field, std::string_view needed = {}) const;

  /// Records a nested field that nothing has read, such as "rope_parameters.FIELD".
  void pass_over(std::string field) const { asked_->passed_over.insert(std::move(field)); }
  const std::set<std::string>& passed_over() const { return asked_->passed_over; }
  bool was_asked_for(std::string_view field) const { return asked_->fields.contains(field); }

 private:
  struct Asked {
    std::set<std::string, std::less<>> fields;
    std::set<std::string> passed_over;
  };

  void set_architecture(const Architecture& architecture);
  void find_task(const Json& json, std::string_view stem);

  std::string name_;
  const Architecture* architecture_ = nullptr;
  const Multimodal* multimodal_ = nullptr;
  std::vector<Json> levels_;
  std::map<std::string, std::vector<Json>, std::less<>> sections_;
  Json defaults_;
  Json aliases_;
  std::string task_;
  std::shared_ptr<Asked> asked_ = std::make_shared<Asked>();
};

/// The words of a list that spaces separate.
std::vector<std::string_view> words_of(std::string_view list);

}  // namespace anyweights::llm
