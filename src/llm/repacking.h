// The weights of a quantization scheme, on their way to GGUF.
#pragma once

#include "anyweights/convert.h"

namespace anyweights::llm {

/// Repacks each weight that was decoded from a scheme into a block type that holds its codes with
/// no loss. If there is none, or `options` ask for another type, the weight becomes exact F32.
/// NVFP4 gets a NAME.scale beside it.
///
/// `is_translated` says that `to_gguf` runs next. Then a weight that is stored transposed, as in
/// gpt-oss, keeps that layout, under NAME_blocks.
Checkpoint repack_for_gguf(Checkpoint model, const ConvertOptions& options, bool is_translated);

}  // namespace anyweights::llm
