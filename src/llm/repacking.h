// The weights of a quantization scheme, on their way to GGUF.
#pragma once

#include "anyweights/convert.h"

namespace anyweights::llm {

/// Gives each weight that was decoded from a scheme a block type that holds its codes with no loss,
/// unless `options` ask for another, and else its exact numbers. NVFP4 gets a NAME.scale beside it.
///
/// If the model `is_translated` next, a weight whose floats are the transpose of its codes stays as
/// those lie, under NAME_blocks.
Checkpoint repack_for_gguf(Checkpoint model, const ConvertOptions& options, bool is_translated);

}  // namespace anyweights::llm
