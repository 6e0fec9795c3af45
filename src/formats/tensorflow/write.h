// Writing a V2 checkpoint.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "formats/format.h"

namespace anyweights::tensorflow {

bool holds(DType dtype);

/// PREFIX.index and PREFIX.data-*, where the prefix is the destination without any ".index".
Output write_bundle(const Checkpoint& checkpoint, const Destination& destination,
                    const SaveOptions& options);

/// The TrackableObjectGraph by which `tf.train.Checkpoint` finds these tensors. Empty unless every
/// name is a path through objects, as in "layer/kernel/.ATTRIBUTES/VARIABLE_VALUE".
std::optional<std::string> object_graph_for(std::span<const Tensor> tensors);

}  // namespace anyweights::tensorflow
