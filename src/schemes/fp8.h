// Models that are quantized already.
#pragma once

#include "anyweights/checkpoint.h"
#include "codecs/json.h"

namespace anyweights::schemes {

/// Throws if `scheme`, the quantization_config of the model, or else its tensors show that it is
/// quantized to anything but FP8.
void refuse_packed_weights(const Checkpoint& model, const Json& scheme);

/// Multiplies FP8 weights by their scales, as F32, and drops the scales.
void apply_scales(Checkpoint& model, const Json& scheme);

}  // namespace anyweights::schemes
