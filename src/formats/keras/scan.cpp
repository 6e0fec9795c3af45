// Keras builds any object that has a "class_name", wherever it stands, so every one is looked at.

#include <algorithm>
#include <array>

#include "core/names.h"
#include "core/text.h"
#include "formats/keras/builtins.h"
#include "formats/keras/config.h"

namespace anyweights::keras {
namespace {

struct Carrier {
  std::string_view name;
  std::string_view what;
};

// Classes of Keras itself whose purpose is to run something that the file supplies.
constexpr auto kCarriers = std::to_array<Carrier>({
    {"Lambda", "runs Python code that the file stores or names"},
    {"__lambda__", "runs Python bytecode that the file stores"},
    {"TorchModuleWrapper", "unpickles a PyTorch module that the file stores"},
    {"TFSMLayer", "loads a SavedModel from a path that the file gives"},
    {"JaxLayer", "calls functions that the file names"},
    {"FlaxLayer", "builds a Flax module that the file names"},
    {"TensorFlowOpLayer", "runs a TensorFlow operator that the file names"},
});

constexpr auto kOperatorLayers = std::to_array<std::string_view>({"TFOpLambda", "SlicingOpLambda"});
constexpr auto kKerasPackages =
    std::to_array<std::string_view>({"keras_hub", "keras_nlp", "keras_cv"});

class ObjectScanner {
 public:
  ObjectScanner(const Value* object, const OpenOptions& options)
      : options_(options),
        config_(last_member(object, "config")),
        class_name_(text_of(last_member(object, "class_name"))),
        module_(text_of(last_member(object, "module"))),
        registered_(text_of(last_member(object, "registered_name"))) {}

  void scan() const {
    if (class_name_.empty()) return;
    if (class_name_ == "function") return scan_function();
    scan_class();
    if (const auto* path = as<std::string>(last_member(config_, "vocabulary"))) {
      report(*path, "read as the vocabulary of a layer");
    }
    // Keras 1's Merge layer takes code as Lambda does.
    for (const std::string_view key : {"mode_type", "output_shape_type", "output_mask_type"}) {
      if (class_name_ == "Merge" && setting(key) != "raw" && !setting(key).empty()) {
        report("Merge", std::string(kCarriers.front().what));
      }
    }
  }

 private:
  std::string_view setting(std::string_view key) const {
    return text_of(last_member(config_, key));
  }

  void report(std::string name, std::string what, Finding::Kind kind = Finding::Kind::code) const {
    report_finding(options_, {kind, std::move(name), std::move(what)});
  }

  void scan_function() const {
    const std::string_view name = text_of(config_);
    if (is_plain_function(module_, name)) return;
    report(join_name(module_, name), "a function that its configuration names");
  }

  void scan_class() const {
    if (const auto* carrier = std::ranges::find(kCarriers, class_name_, &Carrier::name);
        carrier != kCarriers.end()) {
      return report(std::string(class_name_), std::string(carrier->what));
    }
    if (module_.empty() && std::ranges::count(kOperatorLayers, class_name_) > 0) {
      if (is_plain_tensorflow_function(setting("function"))) return;
      return report(join_name("tf", setting("function")), "called by a TFOpLambda layer");
    }
    if (!is_plain_class(module_, class_name_)) {
      const bool known =
          std::ranges::count(kKerasPackages, module_.substr(0, module_.find('.'))) > 0;
      return report(join_name(module_, class_name_), kNamedClass,
                    known ? Finding::Kind::framework_code : Finding::Kind::code);
    }
    if (!registered_.empty() && registered_ != class_name_ &&
        !(registered_ == "Custom>" + std::string(class_name_) &&
          is_plain_class(module_, registered_))) {
      report(std::string(registered_), "a registered class that its configuration names");
    }
  }

  const OpenOptions& options_;
  const Value* config_;
  std::string_view class_name_;
  std::string_view module_;
  std::string_view registered_;
};

}  // namespace

// The JSON parser has bounded the depth.
void scan_config(const Value* node, const OpenOptions& options) {
  for (const Value* part : items_of(node)) scan_config(part, options);
  for (const auto& entry : entries_of(node)) scan_config(entry.second, options);
  if (as<Value::Map>(node) != nullptr) ObjectScanner(node, options).scan();
}

}  // namespace anyweights::keras
