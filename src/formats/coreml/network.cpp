#include <array>

#include "core/errors.h"
#include "formats/coreml/layers.h"
#include "formats/coreml/schema.h"

namespace anyweights::coreml {
namespace {

struct InnerNetwork {
  std::string_view type;
  std::uint32_t number;
};

constexpr auto kInnerNetworks =
    std::to_array<InnerNetwork>({{"branch", 1}, {"branch", 2}, {"loop", 3}, {"loop", 4}});

void add_weights(const std::string& name, const StoredWeights& stored, Reading& reading) {
  try {
    auto tensor = read_weights(stored, reading);
    if (!tensor) return;
    if (!stored.shape.empty() && tensor->shape != stored.shape) {
      reading.result.notes.add("shape_unknown",
                               quote(name) + " does not have the size that its layer implies, " +
                                   "so it is read as a vector.");
    }
    reading.add(name, std::move(*tensor));
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::corrupt) throw;
    reading.add(name, {{}, DType::UNKNOWN, {}, absent_bytes(0, error)});
  }
}

void read_layer(const Message& layer, const std::string& scope, Reading& reading) {
  const auto choice = chosen(layer, field::layer::kFirstType);
  if (!choice) throw damaged(layer.file(), "a layer is of no kind");
  const std::string name = scope + layer.text(field::layer::kName);
  const std::string type = layer_type(choice->number);
  const Message parameters = layer.child(choice->number);
  ++reading.graph.operators[type];
  if (type == "custom") {
    report_finding(reading.options,
                   {Finding::Kind::code, parameters.text(field::custom::kClassName),
                    "a custom layer, whose code the app supplies"});
  } else if (type.starts_with("layer ")) {
    reading.add_extra(name);
    report_finding(reading.options, {Finding::Kind::unread, type,
                                     "a Core ML layer that this version does not know"});
  }
  for (const StoredWeights& stored : weights_of(type, parameters)) {
    add_weights(join_name(name, stored.role), stored, reading);
  }
  for (const InnerNetwork& inner : kInnerNetworks) {
    if (inner.type == type) read_network(parameters.child(inner.number), scope, reading);
  }
}

}  // namespace

void read_network(const Message& network, const std::string& scope, Reading& reading) {
  for (const Message& step : network.children(field::network::kPreprocessing)) {
    if (const auto mean = step.find(field::preprocessing::kMeanImage)) {
      reading.add(join_name(scope + step.text(field::preprocessing::kFeature), "meanImage"),
                  vector_of(mean->message(), field::preprocessing::kMeanValues, DType::F32));
    }
  }
  for (const Message& layer : network.children(field::network::kLayers)) {
    read_layer(layer, scope, reading);
  }
}

}  // namespace anyweights::coreml
