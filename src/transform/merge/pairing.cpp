#include "transform/merge/pairing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "io/pump.h"
#include "llm/llm.h"
#include "model/folder.h"
#include "transform/vocabulary.h"
#include "views/blocks.h"

namespace anyweights::merging {
namespace {

// "model.layers.", 3 and ".mlp.up_proj.weight"
struct LayerName {
  std::string stack;
  std::uint64_t layer = 0;
  std::string rest;

  static std::optional<LayerName> parse(const std::string& name) {
    static const RE2 form(R"(((?:.*?\.)??(?:layers|layer|h|blk|blocks|block)\.)(\d{1,6})(\..+))");
    LayerName parsed;
    if (!RE2::FullMatch(name, form, &parsed.stack, &parsed.layer, &parsed.rest))
      return std::nullopt;
    return parsed;
  }

  std::string at(std::uint64_t other) const { return stack + std::to_string(other) + rest; }
};

bool has_reals(const Tensor& tensor) { return tensor.quantization || is_real(tensor.dtype); }

// What comes before the layers is taken from the first slice, and all else from the last.
bool comes_before_layers(const std::string& name) {
  return !is_language_head(name) &&
         (is_token_embedding(name) || name.find("emb") != std::string::npos ||
          module_of_weight(name) == "wpe");
}

class Catalog {
 public:
  explicit Catalog(const Checkpoint& opened) : model(opened), ties(find_ties(opened.tensors)) {
    for (const Tensor& tensor : model.tensors) {
      by_name.emplace(tensor.name, &tensor);
      if (is_token_embedding(tensor.name)) embedding = &tensor;
      if (const auto name = LayerName::parse(tensor.name)) {
        depths[name->stack] = std::max(depths[name->stack], name->layer + 1);
        by_layer[name->layer].push_back(&tensor);
      }
    }
  }

  const Tensor* find(const std::string& name) const {
    const auto found = by_name.find(name);
    return found != by_name.end() ? found->second : nullptr;
  }

  std::size_t identity_of(const Tensor& tensor) const {
    return ties[static_cast<std::size_t>(&tensor - model.tensors.data())];
  }

  const Checkpoint& model;
  std::vector<std::size_t> ties;
  std::map<std::string_view, const Tensor*> by_name;
  std::map<std::string, std::uint64_t> depths;  // Of each stack of layers.
  std::map<std::uint64_t, std::vector<const Tensor*>> by_layer;
  const Tensor* embedding = nullptr;
  bool is_input = false;  // A recipe may name a model for its tokenizer alone.
  std::set<std::size_t> used;
  std::set<std::uint64_t> used_layers;
};

class Pairing {
 public:
  Pairing(std::span<const Checkpoint> models, const Recipe& recipe)
      : recipe_(recipe), catalogs_(models.begin(), models.end()) {}

  std::vector<Group> run() {
    const Catalog& lead = catalogs_[recipe_.lead];
    if (recipe_.slices[0].layers) {
      pair_slices(lead);
    } else {
      for (const Tensor& tensor : lead.model.tensors) {
        const auto name = LayerName::parse(tensor.name);
        add({tensor.name, recipe_.slices.data(),
             name ? depth_of(name->layer, lead.depths.at(name->stack)) : 0},
            [&](const Input&) { return tensor.name; });
      }
    }
    for (const Catalog& catalog : catalogs_) list_unused(catalog);
    if (faults_.empty()) return std::move(groups_);
    throw unsupported("the models",
                      fmt::format("cannot be merged, for they differ in {}:\n  {}",
                                  counted(faults_.size(), "place"), fmt::join(faults_, "\n  ")),
                      {"models_differ", option("root") + ", " + option("rename") + " and " +
                                            option("exclude") + " apply to each model."});
  }

 private:
  static double depth_of(std::uint64_t layer, std::uint64_t layers) {
    return layers == 1 ? 1 : static_cast<double>(layer) / static_cast<double>(layers - 1);
  }

  void pair_slices(const Catalog& lead) {
    const auto add_outer = [&](bool is_before, const Slice& slice) {
      for (const Tensor& tensor : lead.model.tensors) {
        if (LayerName::parse(tensor.name) || comes_before_layers(tensor.name) != is_before)
          continue;
        add({tensor.name, &slice}, [&](const Input&) { return tensor.name; });
      }
    };
    add_outer(true, recipe_.slices.front());
    std::uint64_t next = 0;
    for (const Slice& slice : recipe_.slices) {
      const std::uint64_t layers = slice.layers.value_or(0);
      for (const Input& input : slice.inputs)
        use_layers(catalogs_[input.model], input.first_layer, layers);
      for (std::uint64_t i = 0; i < layers; ++i, ++next) {
        for (const Tensor* tensor :
             catalogs_[slice.inputs[0].model].by_layer[slice.inputs[0].first_layer + i]) {
          const LayerName name = LayerName::parse(tensor->name).value_or(LayerName());
          add({name.at(next), &slice, depth_of(i, layers), true},
              [&](const Input& input) { return name.at(input.first_layer + i); });
        }
      }
    }
    add_outer(false, recipe_.slices.back());
  }

  static void use_layers(Catalog& catalog, std::uint64_t first, std::uint64_t count) {
    if (catalog.depths.size() != 1) {
      throw unsupported(catalog.model.path, fmt::format("has {} of layers, and slices need one",
                                                        counted(catalog.depths.size(), "stack")));
    }
    for (std::uint64_t layer = first; layer < first + count; ++layer) {
      if (!catalog.by_layer.contains(layer))
        throw unsupported(catalog.model.path, fmt::format("has no layer {}", layer),
                          "correct the recipe's layer_range.");
      catalog.used_layers.insert(layer);
    }
  }

  template <class NameIn>
  void add(Group group, const NameIn& name_in) {
    const Checkpoint& lead = catalogs_[recipe_.lead].model;
    check_tensor_limit("the merge", groups_.size() + faults_.size() + 1, lead.origin.limits);
    const Catalog* first = nullptr;
    for (const Input& input : group.slice->inputs) {
      Catalog& catalog = catalogs_[input.model];
      catalog.is_input = true;
      const std::string name = name_in(input);
      const Tensor* tensor = find_or_tied(catalog, name);
      if (tensor == nullptr) {
        faults_.push_back(
            fmt::format("{} is not in {}", quote(name), printable(catalog.model.path)));
        continue;
      }
      catalog.used.insert(catalog.identity_of(*tensor));
      group.tensors.push_back(tensor);
      first = first != nullptr ? first : &catalog;
      compare(*first, *group.tensors.front(), catalog, *tensor);
    }
    // The config is the lead's, so every slice must have its sizes.
    const Catalog& own = catalogs_[recipe_.lead];
    const Tensor* usual =
        first != nullptr && first != &own ? own.find(group.tensors.front()->name) : nullptr;
    if (usual != nullptr && group.slice->layers && group.tensors.size() == 1)
      compare(own, *usual, *first, *group.tensors.front());
    groups_.push_back(std::move(group));
  }

  void compare(const Catalog& first, const Tensor& a, const Catalog& second, const Tensor& b) {
    if (a.shape == b.shape && has_reals(a) == has_reals(b)) return;
    faults_.push_back(fmt::format("{} is {} {} in {}, and {} {} in {}", quote(b.name),
                                  info(a.dtype).name, shape_text(a.shape),
                                  printable(first.model.path), info(b.dtype).name,
                                  shape_text(b.shape), printable(second.model.path)));
  }

  // One format stores a tied weight under each name, and another once.
  const Tensor* find_or_tied(const Catalog& catalog, const std::string& name) const {
    if (const Tensor* tensor = catalog.find(name)) return tensor;
    const Catalog& lead = catalogs_[recipe_.lead];
    if (const Tensor* own = lead.find(name)) {
      for (const Tensor& other : lead.model.tensors) {
        if (lead.identity_of(other) != lead.identity_of(*own)) continue;
        if (const Tensor* tensor = catalog.find(other.name)) return tensor;
      }
    }
    const std::optional<ModelFolder>& folder = catalog.model.folder;
    const bool is_tied = is_language_head(name) && folder &&
                         config_field(json_in(*folder, kConfigFile, catalog.model.origin.limits),
                                      "tie_word_embeddings")
                                 .flag() == true;
    return is_tied ? catalog.embedding : nullptr;
  }

  void list_unused(const Catalog& catalog) {
    if (!catalog.is_input) return;
    const Catalog& lead = catalogs_[recipe_.lead];
    for (const Tensor& tensor : catalog.model.tensors) {
      if (catalog.used.contains(catalog.identity_of(tensor))) continue;
      if (recipe_.slices[0].layers) {
        const auto name = LayerName::parse(tensor.name);
        if (name ? !catalog.used_layers.contains(name->layer) : lead.find(tensor.name) != nullptr)
          continue;
      }
      const Tensor* embedding = catalog.embedding;
      if (is_language_head(tensor.name) && embedding != nullptr &&
          embedding->dtype == tensor.dtype && embedding->shape == tensor.shape &&
          same_bytes(*embedding->data, *tensor.data))
        continue;
      faults_.push_back(fmt::format("{} is in {}, and not in {}", quote(tensor.name),
                                    printable(catalog.model.path), printable(lead.model.path)));
    }
  }

  const Recipe& recipe_;
  std::vector<Catalog> catalogs_;
  std::vector<Group> groups_;
  std::vector<std::string> faults_;
};

}  // namespace

std::vector<Group> pair_tensors(std::span<const Checkpoint> models, const Recipe& recipe) {
  return Pairing(models, recipe).run();
}

void describe_slices(Checkpoint& result, std::span<const Checkpoint> models, const Recipe& recipe) {
  if (!recipe.slices[0].layers) return;
  std::vector<std::uint64_t> origins;  // The layer that each was.
  for (const Slice& slice : recipe.slices) {
    for (std::uint64_t i = 0; i < slice.layers; ++i)
      origins.push_back(slice.inputs[0].first_layer + i);
  }
  const std::size_t before = Catalog(models[recipe.lead]).by_layer.size();
  if (origins.size() == before && std::ranges::is_sorted(origins) && origins.back() + 1 == before &&
      std::ranges::adjacent_find(origins) == origins.end())
    return;
  if (llm::is_llama_cpp_model(result)) {
    throw unsupported(result.path, "is a GGUF, whose layers cannot be rearranged",
                      "give the folders that the models were made from.");
  }
  if (!result.folder || !result.folder->find(kConfigFile)) return;
  const Json config = json_in(*result.folder, kConfigFile, result.origin.limits);
  constexpr std::array kCounts = {"num_hidden_layers", "n_layer", "n_layers", "num_layers"};
  const auto* key = std::ranges::find_if(
      kCounts, [&](const char* each) { return config_field(config, each).count() == before; });
  if (key == kCounts.end())
    throw unsupported(result.path, "has a config.json that does not say how many layers there are");
  set_config_field(*result.folder, *key, std::to_string(origins.size()));
  for (const char* list :
       {"layer_types", "mlp_layer_types", "layers_block_type", "no_rope_layers"}) {
    const std::vector<Json> items = config_field(config, list).items();
    if (items.empty()) continue;
    std::vector<std::string> chosen;
    for (const std::uint64_t layer : origins) {
      if (layer >= items.size())
        throw unsupported(result.path, fmt::format("has no {} for layer {}", list, layer));
      chosen.push_back(items[layer].to_json());
    }
    set_config_field(*result.folder, list, fmt::format("[{}]", fmt::join(chosen, ", ")));
  }
}

}  // namespace anyweights::merging
