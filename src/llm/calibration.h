// From what was measured in transformers to an importance matrix for the model's GGUF.
#pragma once

#include "anyweights/calibration.h"

namespace anyweights::llm {

/// Throws if `model` does not convert to GGUF, or if a size does not fit.
Checkpoint importance_matrix_of(const Checkpoint& model, Calibration calibration);

}  // namespace anyweights::llm
