// A tensor subclass, as the parts that it is made of. Its class is in the pickle, or in the
// metadata of safetensors, and only some classes keep their codes in plain rows.

#include <algorithm>
#include <array>

#include "anyweights/text.h"
#include "core/arena.h"
#include "core/names.h"
#include "formats/python_objects/children.h"
#include "schemes/scheme.h"

namespace anyweights::schemes {
namespace torchao {
namespace {

constexpr std::string_view kClassKey = "{\"_type\":";

bool is_subclass(const Value& node) {
  return symbol_of(&node).starts_with("torchao.") && symbol_of(&node).ends_with("Tensor");
}

void declare(const Checkpoint& model, Settings& settings) {
  std::vector<std::string> classes;
  for (const Value* node : model.state ? python::find_nodes(model.state.get(), is_subclass)
                                       : std::vector<const Value*>()) {
    classes.emplace_back(symbol_of(node).substr(symbol_of(node).rfind('.') + 1));
  }
  const bool is_flattened = model.metadata.find("tensor_names") != nullptr;
  for (const Metadata::Entry& entry : model.metadata.entries) {
    if (!is_flattened || !entry.text.starts_with(kClassKey)) continue;
    const Json description({model.path, own_bytes(entry.text)}, model.origin.limits);
    if (const auto type = description["_type"].text().value_or(""); type != "Tensor")
      classes.emplace_back(type);
  }
  for (const std::string& name : classes) {
    if (!has_word("Int8Tensor Float8Tensor", name))
      throw unknown_scheme(model, "torchao's " + quote(name));
  }
  if (!classes.empty()) settings.declare("torchao", Json::parse(R"({"has_known_classes": true})"));
}

void undeclare(Metadata& metadata) {
  if (metadata.find("tensor_names") == nullptr) return;
  std::erase_if(metadata.entries, [](const Metadata::Entry& entry) {
    return entry.key == "tensor_names" || entry.text.starts_with(kClassKey);
  });
}

std::optional<Weight> recognize(Layer& layer) {
  const Tensor& main = layer.main();
  for (const std::string_view form : {"_weight_", "weight.", "weight:"}) {
    const auto module = layer.before(std::string(form) + "qdata");
    if (!module) continue;
    if (!layer.settings()["has_known_classes"])
      throw layer.refusal("a class of torchao that the file does not name");
    if (main.dtype != DType::I8 && !is_fp8(main.dtype)) throw layer.misfit();
    const std::string start = *module + std::string(form);
    Weight weight = scaled_bytes(layer, *module + "weight", layer.need(start + "scale"));
    if (const Tensor* zeros = layer.take(start + "zero_point"))
      weight.codes.zeros = layer.floats_of(*zeros);
    return weight;
  }
  return std::nullopt;
}

}  // namespace
}  // namespace torchao

Scheme torchao_scheme() {
  return {"torchao", "torchao", torchao::recognize, torchao::declare, torchao::undeclare};
}

}  // namespace anyweights::schemes
