// mergekit's recipes. YAML's aliases let a few lines stand for a vast tree, so each visit is
// counted.

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "transform/merge/recipe.h"

namespace anyweights::merging {
namespace {

constexpr std::uint64_t kLargestRecipe = 1 << 20;

using Fields = std::map<std::string, YAML::Node, std::less<>>;

class RecipeReader {
 public:
  explicit RecipeReader(std::string name) : name_(std::move(name)) {}

  Recipe read(const YAML::Node& root) {
    Fields top = fields_of(root,
                           "merge_method base_model models slices parameters dtype out_dtype "
                           "tokenizer tokenizer_source");
    const std::string method = text_of(needed(top, "merge_method", root));
    if (std::ranges::count(all_methods(), method, &Method::name) == 0) {
      throw unsupported(
          name_, "asks for the method " + quote(method) + ", which this version does not have",
          {"unknown_recipe_key",
           did_you_mean(method, merge_methods(), "mergekit itself may have it.")});
    }
    recipe_.method = &find_method(method);
    if (top.contains("models") == top.contains("slices"))
      throw fault(root, "it needs either models or slices");
    if (top.contains("base_model")) base_ = model_of(top["base_model"]);
    recipe_.parameters = parameters_in(top, true);
    if (top.contains("models")) read_models(top["models"]);
    if (top.contains("slices")) {
      for (const YAML::Node& slice : items_of(top["slices"])) read_slice(slice);
    }
    recipe_.lead = recipe_.slices[0].base.value_or(recipe_.slices[0].inputs[0].model);
    for (const char* key : {"dtype", "out_dtype"}) {
      if (top.contains(key)) recipe_.dtype = dtype_of(top[key]);
    }
    if (top.contains("tokenizer_source")) read_tokenizer(top["tokenizer_source"]);
    if (top.contains("tokenizer"))
      read_tokenizer(needed(fields_of(top["tokenizer"], "source"), "source", root));
    return std::move(recipe_);
  }

 private:
  Error fault(const YAML::Node& node, std::string_view detail) const {
    return damaged(name_, fmt::format("in line {}, {}", std::max(node.Mark().line, 0) + 1, detail),
                   "correct the recipe.");
  }

  void count(const YAML::Node& node, std::uint64_t cost) {
    cost_ += cost;
    if (cost_ > kLargestRecipe) throw fault(node, "its aliases make it too large");
  }

  // A key whose value is null is not there.
  Fields fields_of(const YAML::Node& node, std::string_view known) {
    if (!node.IsMap()) throw fault(node, "there should be keys with values");
    Fields fields;
    for (const auto& entry : node) {
      const std::string key = text_of(entry.first);
      if (entry.second.IsNull()) continue;
      if (!has_word(known, key)) {
        throw unsupported(
            name_,
            fmt::format("has the key {} in line {}, which this version does not follow", quote(key),
                        entry.first.Mark().line + 1),
            {"unknown_recipe_key",
             known.empty() ? "leave it out." : fmt::format("in that place it knows: {}.", known)});
      }
      if (!fields.emplace(key, entry.second).second)
        throw fault(entry.first, quote(key) + " comes twice");
    }
    return fields;
  }

  YAML::Node needed(const Fields& fields, const std::string& key, const YAML::Node& parent) const {
    const auto found = fields.find(key);
    if (found == fields.end()) throw fault(parent, key + " is missing");
    return found->second;
  }

  std::vector<YAML::Node> items_of(const YAML::Node& node) {
    if (!node.IsSequence() || node.size() == 0) throw fault(node, "there should be a list");
    count(node, node.size());
    return {node.begin(), node.end()};
  }

  std::string text_of(const YAML::Node& node) {
    if (!node.IsScalar()) throw fault(node, "there should be a word or a number");
    count(node, 1 + node.Scalar().size());
    return node.Scalar();
  }

  double number_of(const YAML::Node& node) {
    const std::string text = text_of(node);
    const auto number =
        parse_whole<double>(std::string_view(text).substr(text.starts_with('+') ? 1 : 0));
    if (number && std::isfinite(*number)) return *number;
    if (bool flag = false; YAML::convert<bool>::decode(node, flag)) return flag ? 1 : 0;
    throw fault(node, quote(text) + " is not a number");
  }

  DType dtype_of(const YAML::Node& node) {
    const std::string text = text_of(node);
    const auto dtype = parse_dtype(std::string_view(text).substr(text.rfind('.') + 1));
    if (!dtype || !is_cast_target(*dtype))
      throw fault(node, quote(text) + " is not a floating dtype");
    return *dtype;
  }

  std::size_t model_of(const YAML::Node& node) {
    constexpr std::size_t kMostModels = 1000;
    const std::string name = text_of(node);
    std::vector<std::string>& models = recipe_.models;
    if (name.empty() || name.find('\0') != std::string::npos)
      throw fault(node, "that is no name of a model");
    if (std::ranges::count(models, name) == 0) models.push_back(name);
    if (models.size() > kMostModels) throw fault(node, "it names too many models");
    return static_cast<std::size_t>(std::ranges::find(models, name) - models.begin());
  }

  std::vector<double> gradient_of(const YAML::Node& node) {
    std::vector<double> values;
    for (const YAML::Node& item : node.IsSequence() ? items_of(node) : std::vector{node})
      values.push_back(number_of(item));
    return values;
  }

  std::vector<Gradient> parameter_of(const YAML::Node& node) {
    const std::vector<YAML::Node> items = node.IsSequence() ? items_of(node) : std::vector{node};
    if (!items[0].IsMap()) return {{gradient_of(node)}};
    std::vector<Gradient> gradients;
    for (const YAML::Node& item : items) {
      Fields fields = fields_of(item, "filter value");
      const std::string filter = fields.contains("filter") ? text_of(fields["filter"]) : "";
      gradients.push_back(
          {gradient_of(needed(fields, "value", item)), filter == "*" ? "" : filter});
    }
    return gradients;
  }

  Parameters parameters_in(const Fields& fields, bool may_be_shared) {
    Parameters parameters;
    const auto found = fields.find("parameters");
    if (found == fields.end()) return parameters;
    std::string known(recipe_.method->own);
    if (may_be_shared && !recipe_.method->shared.empty())
      known.append(known.empty() ? "" : " ").append(recipe_.method->shared);
    for (const auto& [name, node] : fields_of(found->second, known))
      parameters[name] = parameter_of(node);
    return parameters;
  }

  void read_models(const YAML::Node& models) {
    Slice slice{.inputs = {}, .base = base_};
    for (const YAML::Node& model : items_of(models)) {
      const Fields fields = fields_of(model, "model parameters");
      slice.inputs.push_back(
          {model_of(needed(fields, "model", model)), parameters_in(fields, false)});
    }
    if (base_ && std::ranges::count(slice.inputs, *base_, &Input::model) == 0)
      slice.inputs.push_back({*base_});
    add(std::move(slice), models);
  }

  void read_slice(const YAML::Node& node) {
    Fields fields = fields_of(node, "sources base_model parameters");
    Slice slice{.inputs = {}, .base = base_, .parameters = parameters_in(fields, true)};
    if (fields.contains("base_model")) slice.base = model_of(fields["base_model"]);
    for (const YAML::Node& source : items_of(needed(fields, "sources", node))) {
      const Fields own = fields_of(source, "model layer_range parameters");
      const std::vector<YAML::Node> range = items_of(needed(own, "layer_range", source));
      const auto first = parse_whole<std::uint32_t>(text_of(range.front()));
      const auto end = parse_whole<std::uint32_t>(text_of(range.back()));
      if (range.size() != 2 || !first || !end || *end <= *first)
        throw fault(source, "a layer_range is its first layer, and the one after its last");
      if (slice.layers.value_or(*end - *first) != *end - *first)
        throw fault(source, "the sources of a slice have different numbers of layers");
      slice.layers = *end - *first;
      slice.inputs.push_back(
          {model_of(needed(own, "model", source)), parameters_in(own, false), *first});
    }
    add(std::move(slice), node);
  }

  void add(Slice slice, const YAML::Node& node) {
    using enum Method::Kind;
    const Method& method = *recipe_.method;
    const bool has_base =
        slice.base && std::ranges::count(slice.inputs, *slice.base, &Input::model) == 1;
    const auto require = [&](bool holds, std::string_view need) {
      if (!holds) throw fault(node, fmt::format("{} needs {}", method.name, need));
    };
    require(has_base || method.kind == linear || method.kind == passthrough,
            "a base_model, once among its models");
    require(method.kind != Method::Kind::slerp || slice.inputs.size() == 2,
            "the base and one other model");
    require(method.kind != passthrough || slice.inputs.size() == 1, "one model at a time");
    recipe_.slices.push_back(std::move(slice));
  }

  // The union of vocabularies that are all the same is any of them.
  void read_tokenizer(const YAML::Node& node) {
    recipe_.tokenizer = has_word("base union", text_of(node)) ? recipe_.lead : model_of(node);
  }

  std::string name_;
  Recipe recipe_;
  std::optional<std::size_t> base_;
  std::uint64_t cost_ = 0;
};

// NOLINTBEGIN(readability-named-parameter)
class IgnoredEvents final : public YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void OnDocumentStart(Mark) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
};
// NOLINTEND(readability-named-parameter)

// `YAML::Load` passes over a second one, and `YAML::LoadAll` never ends after a stray comma.
bool is_one_document(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  IgnoredEvents handler;
  return parser.HandleNextDocument(handler) && !parser.HandleNextDocument(handler);
}

}  // namespace

Recipe read_recipe(const Source& yaml) {
  if (yaml.bytes->size() > kLargestRecipe) throw damaged(yaml.name, "it is too large for a recipe");
  try {
    const std::string text = read_string(*yaml.bytes, 0, kLargestRecipe);
    if (!is_one_document(text)) {
      throw damaged(yaml.name, "it is not one YAML document", "keep one recipe in each file.");
    }
    return RecipeReader(yaml.name).read(YAML::Load(text));
  } catch (const YAML::Exception& error) {
    throw damaged(
        yaml.name,
        fmt::format("it is not YAML: in line {}, {}", error.mark.line + 1, printable(error.msg)),
        "correct the recipe.");
  }
}

}  // namespace anyweights::merging
