#include "llm/adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "llm/header.h"
#include "llm/keys.h"
#include "llm/llm.h"
#include "llm/tensors.h"
#include "model/folder.h"
#include "views/blocks.h"
#include "views/mixtures.h"
#include "views/products.h"

namespace anyweights::llm {
namespace {

constexpr std::string_view kAlphaKey = "adapter.lora.alpha";

Error not_for_gguf(const std::string& reason) {
  return unsupported(
      "the adapter", reason,
      {"adapter_not_for_gguf", "merge it: convert the base with " + option("lora") + "."});
}

// The product is `left` times `right`.
struct Factors {
  Tensor left;
  Tensor right;

  void take(const Changes& changes, const std::string& weight) {
    for (const Change& change : changes) {
      if (change.factor == Change::Factor::neither)
        throw not_for_gguf("changes " + quote(weight) + ", which llama.cpp keeps in another form");
      if (change.factor == Change::Factor::left) left = change.apply(left);
      if (change.factor == Change::Factor::right) right = change.apply(right);
      if (change.factor == Change::Factor::both_transposed)
        *this = {transposed_matrix(right), transposed_matrix(left)};
    }
  }
};

// The factors for each part of the rule. llama.cpp scales by alpha / rank with one alpha for the
// whole file, so the rest of the product's scale is folded into `left`.
std::vector<Factors> factors_for_gguf(const LowRank& product, const Rule& rule, float alpha) {
  if (rule.shape.size() != (rule.is_stack() ? 3 : 2))
    throw not_for_gguf("changes " + quote(product.weight) + ", which is not one matrix");
  Factors whole{product.left, product.right};
  whole.take(rule.changes, product.weight);
  std::vector<Factors> parts;
  for (const Tensor& rows :
       rule.parts.size() > 1 ? split(whole.left, 0, rule.lengths()) : std::vector{whole.left}) {
    const Rule::Part& part = rule.parts[parts.size()];
    Factors& factors = parts.emplace_back(Factors{rows, whole.right});
    factors.take(part.changes, product.weight);
    if (part.gguf == kEmbedding) factors = {transposed_matrix(factors.right), factors.left};
    const auto rest =
        static_cast<float>(product.scale * static_cast<double>(factors.left.shape[1]) / alpha);
    if (rest != 1) factors.left.data = weighted_sum({factors.left.data}, {rest});
  }
  return parts;
}

// `products` has one for each tensor of the rule.
void add_factors(const Rule& rule, const std::vector<const LowRank*>& products, float alpha,
                 Checkpoint& adapter) {
  std::vector<std::vector<Tensor>> a(rule.parts.size());
  std::vector<std::vector<Tensor>> b(rule.parts.size());
  for (const LowRank* product : products) {
    const std::vector<Factors> parts = factors_for_gguf(*product, rule, alpha);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      a[i].push_back(parts[i].right);
      b[i].push_back(parts[i].left);
    }
  }
  for (std::size_t i = 0; i < rule.parts.size(); ++i) {
    for (const auto& [factors, ending] : {std::pair(&a[i], ".lora_a"), {&b[i], ".lora_b"}}) {
      adapter.tensors.push_back(rule.is_stack() ? stacked(*factors) : factors->front());
      adapter.tensors.back().name = rule.parts[i].gguf + ending;
    }
  }
}

bool is_unadapted(std::string_view name, const Architecture& architecture) {
  if (name.starts_with("cls.")) return true;
  name = name.substr(0, name.rfind('.'));
  return has_word(architecture.unadapted, name.substr(name.rfind('.') + 1));
}

std::uint64_t tensors_of(const Rule& rule) { return rule.is_stack() ? rule.shape[0] : 1; }

}  // namespace

bool has_hub_names_for(const Checkpoint& model) {
  return is_llama_cpp_model(model) && find_architecture(model) != nullptr;
}

Config config_of_gguf(const Checkpoint& model) {
  const Architecture& architecture = *find_architecture(model);
  return {model.path,
          architecture,
          {restore_fields(without_draft_layers(model), architecture).parsed()}};
}

Checkpoint changed_under_hub_names(Checkpoint model,
                                   const std::function<Checkpoint(Checkpoint)>& change) {
  const Config config = config_of_gguf(model);
  const Plan plan = plan_of(config);
  const Translation before = to_hub_tensors(model.tensors, plan, config);
  Checkpoint hub;
  hub.path = model.path;
  hub.tensors = before.tensors;
  hub.folder.emplace().set(kConfigFile, own_bytes(config.levels().front().to_json()));
  hub = change(std::move(hub));
  if (hub.notes.drop("vocabulary_resized")) {
    throw unsupported(model.path,
                      "has a tokenizer of its own, and the adapter changes the vocabulary",
                      {"adapter_does_not_fit", "give the folder that the GGUF was made from."});
  }
  std::map<std::string, BytesPtr> was;
  for (const Tensor& tensor : before.tensors) was[tensor.name] = tensor.data;
  std::set<std::string> changed_in_hub;
  for (const Tensor& tensor : hub.tensors) {
    if (was[tensor.name] != tensor.data) changed_in_hub.insert(tensor.name);
  }
  std::set<std::string> changed;
  for (const Rule* rule : first_forms(plan)) {
    for (std::uint64_t i = 0; i < tensors_of(*rule) && was.contains(rule->hub_at(i)); ++i) {
      if (!changed_in_hub.contains(rule->hub_at(i))) continue;
      for (const Rule::Part& part : rule->parts) changed.insert(part.gguf);
    }
  }
  Translation after = to_gguf_tensors(hub.tensors, plan, config);
  after.missing.clear();
  after.require_whole(model.path, config.architecture());
  std::uint64_t widened = 0;
  for (Tensor& tensor : after.tensors) {
    if (!changed.contains(tensor.name)) continue;
    const auto old = std::ranges::find(model.tensors, tensor.name, &Tensor::name);
    widened += old != model.tensors.end() && is_block_type(old->dtype) ? 1 : 0;
    (old != model.tensors.end() ? *old : model.tensors.emplace_back()) = std::move(tensor);
  }
  model.notes.append(hub.notes);
  if (widened > 0) {
    model.metadata.erase("general.file_type");
    model.notes.add(
        "blocks_decoded",
        fmt::format(
            "decoded {} of block types to change them. They stay floats unless {} is given.",
            counted(widened, "tensor"), option("quantize")));
  }
  return model;
}

std::vector<Tensor> hub_weights_of(const Config& config) {
  const Plan plan = plan_of(config);
  std::vector<Tensor> weights;
  for (const Rule* rule : first_forms(plan)) {
    if (rule->hub.ends_with(".bias")) continue;
    Shape shape(rule->shape.begin() + (rule->is_stack() ? 1 : 0), rule->shape.end());
    if (!shape.empty() && shape[0] == kAnyRows) shape[0] = config.count("vocab_size");
    const auto size = byte_count(DType::F32, shape);
    if (!size) throw damaged(config.name(), "its sizes are too large");
    check_tensor_limit(config.name(), weights.size() + tensors_of(*rule), {});
    for (std::uint64_t i = 0; i < tensors_of(*rule); ++i)
      weights.push_back(
          {rule->hub_at(i), DType::F32, shape, absent_bytes(*size, misuse("it has no values"))});
  }
  return weights;
}

Checkpoint adapter_for_gguf(std::span<const LowRank> products, const Config& config) {
  std::map<std::string_view, const LowRank*> by_weight;
  for (const LowRank& product : products) by_weight[product.weight] = &product;
  auto alpha =
      static_cast<float>(products[0].scale * static_cast<double>(products[0].right.shape[0]));
  if (!std::isnormal(alpha)) alpha = 1;

  Checkpoint adapter;
  adapter.format = "gguf";
  adapter.metadata.set(kArchitectureKey, std::string(config.architecture().gguf_name));
  adapter.metadata.set("general.type", "adapter");
  adapter.metadata.set("adapter.type", "lora");
  adapter.metadata.set(gguf::number_entry(kAlphaKey, DType::F32, alpha));
  const Plan plan = plan_of(config);
  for (const Rule* rule : first_forms(plan)) {
    std::vector<const LowRank*> own;
    for (std::uint64_t i = 0; i < tensors_of(*rule); ++i) {
      if (const auto found = by_weight.find(rule->hub_at(i)); found != by_weight.end())
        own.push_back(found->second);
    }
    if (own.empty()) continue;
    const std::string& name = rule->parts.front().gguf;
    if (name == kOutput && config.is_tied())
      throw not_for_gguf("changes a tied head, which llama.cpp's model does not have");
    if (is_unadapted(name, config.architecture()))
      throw not_for_gguf("changes " + quote(rule->hub) + ", to which llama.cpp applies no adapter");
    if (own.size() != tensors_of(*rule))
      throw not_for_gguf("changes only some of the experts of " + quote(name));
    add_factors(*rule, own, alpha, adapter);
  }
  return adapter;
}

std::optional<double> alpha_of_adapter(const Checkpoint& model) {
  const std::string* type = model.metadata.find("general.type");
  if (model.format != "gguf" || type == nullptr || *type != "adapter") return std::nullopt;
  if (model.metadata.find("adapter.alora.invocation_tokens") != nullptr) {
    throw unsupported(model.path, "is an activated LoRA, which cannot be merged",
                      {"unknown_adapter", "give it to llama.cpp's --lora."});
  }
  return gguf::find_number(model.metadata, kAlphaKey).value_or(0);
}

}  // namespace anyweights::llm
