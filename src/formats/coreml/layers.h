// The kinds of layer of a neural network, and where each keeps its weights.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/coreml/reading.h"

namespace anyweights::coreml {

/// One WeightParams message, which has neither a name nor a shape of its own.
struct StoredWeights {
  std::string role;
  Message message;
  Shape shape;                     ///< As the layer's sizes imply it. Empty if they imply none.
  std::uint64_t channel_axis = 0;  ///< What a list of scales runs along.
};

/// The name of the layer's field, or "layer N".
std::string layer_type(std::uint32_t number);

/// All that `parameters`, the message of a layer of that type, may hold. Some may be empty.
std::vector<StoredWeights> weights_of(std::string_view type, const Message& parameters);

/// Empty if the message holds no values.
std::optional<Tensor> read_weights(const StoredWeights& stored, Reading& reading);

}  // namespace anyweights::coreml
