#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

#include "formats/common/collector.h"
#include "formats/onnx/node.h"

namespace anyweights::onnx {

/// The constants that one graph defines, as places in `Checkpoint::tensors`.
using Constants = std::map<std::string, std::size_t>;

/// Whether a node takes integers as weights.
bool takes_quantized_weights(const Node& node);

/// In ONNX only the nodes that use a tensor know that it is quantized. This passes that on to each
/// tensor whose users agree. Its scale and zero point are tensors already, so it has no parameters.
void mark_quantized(std::span<const Node> users, const Constants& constants, Collector& collector);

}  // namespace anyweights::onnx
