// Which weights of a model go into a quantization scheme, and how.
#pragma once

#include "anyweights/convert.h"

namespace anyweights {

/// Whether `options` ask for a scheme. Throws if they name one only for some tensors.
bool asks_for_scheme(const ConvertOptions& options);

/// Quantizes the matrices of `model`, which has floats and a config, and says so in that config.
Checkpoint encode_in_scheme(Checkpoint model, const ConvertOptions& options);

}  // namespace anyweights
