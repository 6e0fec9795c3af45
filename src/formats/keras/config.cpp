#include "formats/keras/config.h"

#include <fmt/format.h>

#include "codecs/json.h"

namespace anyweights::keras {
namespace {

// Keras 1 and early Keras 2 write a Sequential model as a bare list of layers.
std::span<Value* const> layers_of(const Value* model) {
  const Value* config = member(model, "config");
  return items_of(as<Value::List>(config) != nullptr ? config : member(config, "layers"));
}

std::string name_of(const Value* layer) {
  return std::string(text_of(member(member(layer, "config"), "name")));
}

void count_layers(const Value* model, Graph& graph) {
  for (const Value* layer : layers_of(model)) {
    ++graph.operators[std::string(text_of(member(layer, "class_name")))];
    count_layers(layer, graph);
  }
}

std::optional<Graph::Port> input_of(const Value* layer) {
  const Value* config = member(layer, "config");
  const Value* shape = member(config, "batch_shape");
  if (shape == nullptr) shape = member(config, "batch_input_shape");
  if (as<Value::Map>(shape) != nullptr) shape = member(shape, "items");
  if (as<Value::List>(shape) == nullptr) return std::nullopt;
  std::string sizes;
  for (const Value* size : items_of(shape)) {
    const auto count = count_of(size);
    sizes += (sizes.empty() ? "" : ", ") + (count ? std::to_string(*count) : "?");
  }
  const auto dtype = parse_dtype(text_of(member(config, "dtype")));
  return Graph::Port{name_of(layer), fmt::format("{}{}[{}]", dtype ? info(*dtype).name : "",
                                                 dtype ? " " : "", sizes)};
}

// An output is [layer, node, index], alone or in any nest of lists and dicts.
void add_outputs(const Value* nest, Graph& graph) {
  if (const auto* layer = as<std::string>(item(nest, 0))) {
    graph.outputs.push_back({*layer, {}});
    return;
  }
  for (const Value* part : items_of(nest)) add_outputs(part, graph);
  for (const auto& entry : entries_of(nest)) add_outputs(entry.second, graph);
}

Graph graph_of(const Value* model, const std::string* version) {
  Graph graph;
  graph.producer = version != nullptr ? "Keras " + *version : "Keras";
  count_layers(model, graph);
  const auto layers = layers_of(model);
  for (const Value* layer : layers) {
    if (layer != layers.front() && text_of(member(layer, "class_name")) != "InputLayer") continue;
    if (auto input = input_of(layer)) graph.inputs.push_back(std::move(*input));
  }
  add_outputs(member(member(model, "config"), "output_layers"), graph);
  if (graph.outputs.empty()) graph.outputs.push_back({name_of(layers.back()), {}});
  return graph;
}

}  // namespace

const Value* last_member(const Value* map, std::string_view key) {
  const Value* found = nullptr;
  for (const auto& [name, value] : entries_of(map)) {
    if (text_of(name) == key) found = value;
  }
  return found;
}

void read_config(const Source& json, const OpenOptions& options, Checkpoint& checkpoint) {
  Arena arena(json.name, options.limits);
  const Value* root = nullptr;
  try {
    root = read_json(json, arena);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    checkpoint.notes.add("config_unread", error.what());
    report_finding(options, {Finding::Kind::unread, {}, error.what()});
    return;
  }
  if (options.on_finding) scan_config(root, options);
  if (!layers_of(root).empty()) {
    checkpoint.graph = graph_of(root, checkpoint.metadata.find("keras_version"));
  }
}

}  // namespace anyweights::keras
