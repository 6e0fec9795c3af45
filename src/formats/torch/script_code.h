#pragma once

#include "anyweights/files.h"
#include "io/directory.h"

namespace anyweights::torch {

/// Reports that a TorchScript archive holds code, and what in it does more than compute.
void report_script_code(const Directory& directory, const OpenOptions& options);

}  // namespace anyweights::torch
