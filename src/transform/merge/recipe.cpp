#include "transform/merge/recipe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "anyweights/json_writer.h"
#include "anyweights/suggest.h"
#include "core/errors.h"
#include "core/text.h"
#include "model/provenance.h"

namespace anyweights::merging {
namespace {

using enum Method::Kind;

// mergekit's `int8_mask` only saves memory.
constexpr std::string_view kOfTaskVectors = "lambda normalize rescale int8_mask";

constexpr auto kMethods = std::to_array<Method>({
    {"linear", linear, "weight", "normalize"},
    {"slerp", Method::Kind::slerp, "", "t"},
    {"task_arithmetic", task_vectors, "weight", kOfTaskVectors},
    {"ties", task_vectors, "weight density", kOfTaskVectors, {.elects = true, .normalizes = true}},
    {"dare_linear",
     task_vectors,
     "weight density",
     kOfTaskVectors,
     {.drops_by_lot = true, .rescales = true}},
    {"dare_ties",
     task_vectors,
     "weight density",
     kOfTaskVectors,
     {.drops_by_lot = true, .rescales = true, .elects = true}},
    {"passthrough", passthrough, "scale", ""},
});

void write_parameters(JsonWriter& json, const Parameters& parameters) {
  for (const auto& [name, gradients] : parameters) {
    json.key(name);
    if (gradients.size() == 1 && gradients[0].filter.empty() && gradients[0].values.size() == 1) {
      json.real(gradients[0].values[0]);
      continue;
    }
    json.begin_array();
    for (const auto& [values, filter] : gradients) {
      json.begin_object().key("filter").text(filter).key("value").begin_array();
      for (const double value : values) json.real(value);
      json.end_array().end_object();
    }
    json.end_array();
  }
}

void check_flags(const Method& method, std::size_t models, bool has_base, const MergeOptions& how) {
  const auto refuse_unless = [&](bool applies, bool is_given, std::string_view flag) {
    if (is_given && !applies) {
      throw misuse(
          fmt::format("{} does nothing for the method {}", option(flag), method.name),
          {"option_does_not_apply", "leave it out, or choose another " + option("method") + "."});
    }
  };
  refuse_unless(method.kind != linear, has_base, "base");
  refuse_unless(method.own.ends_with("density"), how.density.has_value(), "density");
  refuse_unless(method.kind == task_vectors, how.scale.has_value(), "scale");
  refuse_unless(method.rules.drops_by_lot, how.seed.has_value(), "seed");
  if (method.kind == passthrough) throw misuse("passthrough needs the slices of a recipe");
  if (method.kind == task_vectors && !has_base) {
    throw misuse(fmt::format("{} needs the model that the others were tuned from", method.name),
                 "name it with " + option("base") + ".");
  }
  if (method.kind == Method::Kind::slerp && models != 2) throw misuse("slerp takes two models");
  if (models < 2) throw misuse("a merge takes two models or more, or one recipe that ends in .yml");
  if (how.decay && !how.weights.empty())
    throw misuse(option("decay") + " and " + option("weights") + " both choose the weights",
                 "give one of them.");
  if (how.decay && !(*how.decay > 0 && *how.decay <= 1))
    throw misuse(option("decay") + " takes a number above 0, and up to 1");
  if (how.density && !(*how.density >= 0 && *how.density <= 1))
    throw misuse(option("density") + " takes a number from 0 to 1");
  if (!std::isfinite(how.scale.value_or(1)) ||
      !std::ranges::all_of(how.weights, [](double weight) { return std::isfinite(weight); }))
    throw misuse(option("weights") + " and " + option("scale") + " take finite numbers");
}

std::vector<double> weights_for(std::size_t count, const MergeOptions& how) {
  if (!how.weights.empty() && how.weights.size() != count) {
    throw misuse(fmt::format("{} has {} for {}", option("weights"),
                             counted(how.weights.size(), "number"), counted(count, "model")));
  }
  if (!how.weights.empty()) return how.weights;
  std::vector<double> weights(count, 1);
  for (std::size_t i = count - 1; i > 0; --i) weights[i - 1] = weights[i] * how.decay.value_or(1);
  return weights;
}

}  // namespace

std::span<const Method> all_methods() { return kMethods; }

const Method& find_method(std::string_view name) {
  const auto* found = std::ranges::find(kMethods, name, &Method::name);
  if (found != kMethods.end()) return *found;
  throw misuse("there is no merge method " + quote(name),
               did_you_mean(name, merge_methods(),
                            fmt::format("choose among {}.", fmt::join(merge_methods(), ", "))));
}

std::optional<double> value_of(const Parameters& parameters, std::string_view name,
                               std::string_view tensor, double depth) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return std::nullopt;
  for (const auto& [values, filter] : found->second) {
    if (tensor.find(filter) == std::string_view::npos) continue;
    const double place = depth * static_cast<double>(values.size() - 1);
    const auto below = static_cast<std::size_t>(place);
    return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                     place - std::floor(place));
  }
  return std::nullopt;
}

std::string Recipe::to_json() const {
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object().key("method").text(method->name);
  if (method->rules.drops_by_lot) json.key("seed").integer(seed);
  write_parameters(json, parameters);
  json.key("slices").begin_array();
  for (const Slice& slice : slices) {
    json.begin_object();
    if (slice.base) json.key("base").text(public_name(models[*slice.base]));
    write_parameters(json, slice.parameters);
    json.key("models").begin_array();
    for (const auto& [model, own, first] : slice.inputs) {
      json.begin_object().key("model").text(public_name(models[model]));
      if (slice.layers) json.key("layers").integers({first, first + slice.layers.value_or(0)});
      write_parameters(json, own);
      json.end_object();
    }
    json.end_array().end_object();
  }
  return json.end_array().end_object().take();
}

Recipe recipe_for(std::vector<std::string> models, bool has_base, const MergeOptions& how) {
  constexpr double kUsualDensity = 0.5;
  Recipe recipe;
  recipe.method = &find_method(how.method.empty() ? "linear" : how.method);
  check_flags(*recipe.method, models.size(), has_base, how);
  recipe.models = std::move(models);
  recipe.lead = recipe.models.size() - 1;
  recipe.seed = how.seed.value_or(0);
  Slice& slice = recipe.slices.emplace_back();
  for (std::size_t i = 0; i < recipe.models.size(); ++i) slice.inputs.push_back({i});
  if (has_base) slice.base = recipe.lead;

  if (recipe.method->kind == Method::Kind::slerp) {
    // The first weight is that of the base, which is otherwise the first model.
    const std::vector<double> weights = weights_for(2, how);
    if (weights[0] + weights[1] == 0) throw misuse("the weights add up to 0");
    recipe.parameters["t"] = {{{weights[1] / (weights[0] + weights[1])}}};
    slice.base = slice.base.value_or(0);
    return recipe;
  }
  const std::vector<double> weights = weights_for(slice.inputs.size() - (has_base ? 1 : 0), how);
  for (std::size_t i = 0; i < weights.size(); ++i)
    slice.inputs[i].parameters["weight"] = {{{weights[i]}}};
  if (recipe.method->own.ends_with("density"))
    recipe.parameters["density"] = {{{how.density.value_or(kUsualDensity)}}};
  if (how.scale) recipe.parameters["lambda"] = {{{*how.scale}}};
  return recipe;
}

}  // namespace anyweights::merging

namespace anyweights {

std::vector<std::string> merge_methods() {
  std::vector<std::string> names;
  for (const merging::Method& method : merging::all_methods()) names.emplace_back(method.name);
  return names;
}

}  // namespace anyweights
