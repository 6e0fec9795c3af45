#pragma once

#include <set>
#include <string>

#include "anyweights/files.h"

namespace anyweights::onnx {

/// Reports each operator of `graph` that is not known to do nothing but compute, and is not one of
/// the model's own `functions`.
void scan_operators(const Graph& graph, const std::set<std::string>& functions,
                    const OpenOptions& options);

}  // namespace anyweights::onnx
