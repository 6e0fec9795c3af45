// What a merge is to do. The flags and mergekit's YAML both come down to this.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/merge.h"
#include "core/bytes.h"
#include "views/mixtures.h"

namespace anyweights::merging {

struct Method {
  enum class Kind : std::uint8_t { linear, slerp, task_vectors, passthrough };

  std::string_view name;
  Kind kind;
  /// The names of its parameters: those that each model has, and those that all share.
  std::string_view own;
  std::string_view shared;
  TaskRules rules{};
};

std::span<const Method> all_methods();
/// Throws if there is none of this name.
const Method& find_method(std::string_view name);

/// Numbers that are spread evenly over the layers, for the tensors whose names have `filter`.
struct Gradient {
  std::vector<double> values;
  std::string filter{};
};

/// By name. For each tensor, the first gradient whose filter matches is used.
using Parameters = std::map<std::string, std::vector<Gradient>, std::less<>>;

/// `depth` runs from 0 in the first layer to 1 in the last.
std::optional<double> value_of(const Parameters& parameters, std::string_view name,
                               std::string_view tensor, double depth);

struct Input {
  std::size_t model;  ///< In `Recipe::models`, as the other indices here.
  Parameters parameters{};
  std::uint64_t first_layer = 0;
};

struct Slice {
  std::vector<Input> inputs;
  std::optional<std::size_t> base{};  ///< It is among the inputs.
  Parameters parameters{};
  /// If unset, this is the only slice, and has whole models.
  std::optional<std::uint64_t> layers{};
};

struct Recipe {
  const Method* method = nullptr;
  std::vector<std::string> models;
  std::vector<Slice> slices;
  Parameters parameters;
  /// The model that gives the config, and all else that is no tensor.
  std::size_t lead = 0;
  /// If set, the result gets this model's tokenizer, and all models must have its vocabulary.
  std::optional<std::size_t> tokenizer;
  std::optional<DType> dtype;
  std::uint64_t seed = 0;

  std::string to_json() const;
};

/// The base, if there is one, is the last of `models`.
Recipe recipe_for(std::vector<std::string> models, bool has_base, const MergeOptions& how);

/// Throws on any key that it does not follow.
Recipe read_recipe(const Source& yaml);

}  // namespace anyweights::merging
