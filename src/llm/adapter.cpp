#include "llm/adapter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/text.h"
#include "llm/keys.h"
#include "llm/layouts.h"
#include "llm/llm.h"
#include "llm/settings.h"
#include "llm/tensors.h"
#include "model/folder.h"
#include "views/blocks.h"
#include "views/mixtures.h"
#include "views/products.h"

namespace anyweights::llm {
namespace {

constexpr std::string_view kAlphaKey = "adapter.lora.alpha";

// As `lora_a` and `lora_b`. llama.cpp multiplies by alpha over the rank, and B gets the rest.
std::pair<Tensor, Tensor> factors_for_gguf(const LowRank& product, const Place& place,
                                           const Config& config, float alpha) {
  Tensor a = product.right;
  Tensor b = product.left;
  if (place.change == Change::transpose || place.gguf == kEmbedding) {
    a = place.gguf == kEmbedding ? product.left : transposed_matrix(product.left);
    b = transposed_matrix(product.right);
  }
  if (place.change == Change::interleave) b.data = interleaved(b, config, Direction::to_gguf);
  const auto rest = static_cast<float>(product.scale * static_cast<double>(b.shape[1]) / alpha);
  if (rest != 1) b.data = weighted_sum({b.data}, {rest});
  return {a, b};
}

}  // namespace

bool has_hub_names_for(const Checkpoint& model) {
  return is_llama_cpp_model(model) && find_architecture(model.metadata) != nullptr;
}

Config config_of_gguf(const Checkpoint& model) {
  return {model.path,
          Json::parse(restore_config(model, *find_architecture(model.metadata)).to_json())};
}

Checkpoint changed_under_hub_names(Checkpoint model,
                                   const std::function<Checkpoint(Checkpoint)>& change) {
  const Config config = config_of_gguf(model);
  const Translation before = to_hub_tensors(model.tensors, config);
  Checkpoint hub;
  hub.path = model.path;
  hub.tensors = before.tensors;
  hub.folder.emplace().set(kConfigFile,
                           own_bytes(restore_config(model, config.architecture()).to_json()));
  hub = change(std::move(hub));
  if (hub.notes.drop("vocabulary_resized")) {
    throw unsupported(model.path,
                      "has a tokenizer of its own, and the adapter changes the vocabulary",
                      {"adapter_does_not_fit", "give the folder that the GGUF was made from."});
  }
  std::set<std::string> changed = {std::string(kOutput)};
  std::map<std::string, BytesPtr> now;
  for (const Tensor& tensor : hub.tensors) now[tensor.name] = tensor.data;
  for (std::size_t i = 0; i < before.tensors.size(); ++i) {
    if (before.origins[i] == kOutput) changed.erase(before.origins[i]);
    if (now[before.tensors[i].name] != before.tensors[i].data) changed.insert(before.origins[i]);
  }
  Translation after = to_gguf_tensors(hub.tensors, config);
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
  std::vector<Tensor> weights;
  for (const Place& place : places_of(config)) {
    const auto size = byte_count(DType::F32, place.shape);
    if (!size) throw damaged(config.name(), "its sizes are too large");
    weights.push_back(
        {place.hub, DType::F32, place.shape, absent_bytes(*size, misuse("it has no values"))});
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
  const std::vector<Place> places = places_of(config);
  for (auto first = places.begin(); first != places.end();) {
    const auto end = std::find_if(first, places.end(),
                                  [&](const Place& place) { return place.gguf != first->gguf; });
    std::vector<Tensor> a;
    std::vector<Tensor> b;
    for (const Place& place : std::span(first, end)) {
      const auto found = by_weight.find(place.hub);
      if (found == by_weight.end()) continue;
      std::tie(a.emplace_back(), b.emplace_back()) =
          factors_for_gguf(*found->second, place, config, alpha);
    }
    const bool is_absent = first->gguf == kOutput && config.is_on("tie_word_embeddings");
    if (!a.empty() && (std::ssize(a) != end - first || is_absent)) {
      throw unsupported(
          "the adapter",
          is_absent ? "changes a tied head, which llama.cpp's model does not have"
                    : "changes only some of the experts of " + quote(first->gguf),
          {"adapter_not_for_gguf", "merge it: convert the base with " + option("lora") + "."});
    }
    for (const auto& [factors, ending] : {std::pair(&a, ".lora_a"), {&b, ".lora_b"}}) {
      if (factors->empty()) continue;
      adapter.tensors.push_back(first->change == Change::stack ? stacked(*factors)
                                                               : factors->front());
      adapter.tensors.back().name = first->gguf + ending;
    }
    first = end;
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
