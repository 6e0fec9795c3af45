// Models that are made of others: a base with adapters, and a merge of several. All are lazy, and
// work in F32. Each `dtype` is one that the result will be cast to, so that it is rounded only
// once.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anyweights/convert.h"

namespace anyweights {

struct AdapterInfo {
  std::string kind;                  ///< For people: "LoRA", "DoRA", "LoHa and LoKr".
  std::vector<std::uint64_t> ranks;  ///< Each that it has, the least first.
  std::uint64_t modules = 0;
  std::vector<std::string> targets;  ///< The last parts of the modules' names.
  std::vector<std::string> whole;    ///< The tensors that it holds whole.
  std::string base;                  ///< What it says that it was trained on. May be empty.
};

/// Empty unless `model` is an adapter.
std::optional<AdapterInfo> describe_adapter(const Checkpoint& model);

/// Opens each adapter, and adds it to the weights of `base`, whose scheme is decoded. Throws if a
/// key of an adapter matches no weight, or if it is of a kind that is not known.
Checkpoint apply_adapters(Checkpoint base, std::span<const Lora> loras,
                          const OpenOptions& options = {}, std::optional<DType> dtype = {});

/// The same for a model that `selection` is for. Unless the model has parts, the adapters' names
/// are looked for under the selection's root alone, so that is applied here, and cleared.
Checkpoint apply_adapters_under(Checkpoint base, Selection& selection,
                                std::span<const Lora> adapters, const OpenOptions& options = {},
                                std::optional<DType> dtype = {});

struct MergeOptions {
  /// One of `merge_methods`. Empty is "linear", which with no weights is the mean.
  std::string method{};
  /// One for each model. Empty means 1 for all.
  std::vector<double> weights{};
  /// In the place of `weights`: each model weighs this many times as much as the next.
  std::optional<double> decay{};
  /// TIES and DARE: the share of each model's differences from the base that is kept. 0.5 if unset.
  std::optional<double> density{};
  /// With a base: multiplies what is added to it.
  std::optional<double> scale{};
  /// DARE: decides which differences are kept.
  std::optional<std::uint64_t> seed{};
};

std::vector<std::string> merge_methods();

/// Throws, and lists them, if the names or shapes of the models differ.
Checkpoint merge_models(std::vector<Checkpoint> models, std::optional<Checkpoint> base = {},
                        const MergeOptions& how = {}, std::optional<DType> dtype = {});

/// Opens and merges `inputs`, and writes the result. The base is `options.base`, and the selection
/// applies to each model. A single input that ends in .yml or .yaml is a recipe of mergekit.
ConvertReport merge(std::span<const std::string> inputs, const std::string& output,
                    const MergeOptions& how = {}, const ConvertOptions& options = {});

}  // namespace anyweights
