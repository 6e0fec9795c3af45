// skops keeps what a pickle would hold as a zip: the objects in schema.json, and each array in a
// member of its own.
#pragma once

#include "formats/format.h"
#include "formats/torch/rebuilder.h"

namespace anyweights::pickle {

bool is_skops(const Directory& directory);

/// The same nodes that a pickle of those objects would give. Reports what skops would import.
Value* read_skops(const Directory& directory, const OpenOptions& options,
                  torch::Rebuilder& rebuilder);

}  // namespace anyweights::pickle
