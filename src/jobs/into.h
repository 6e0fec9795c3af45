#pragma once

#include <optional>
#include <string>

#include "anyweights/convert.h"

namespace anyweights {

/// `convert`, where the output is an existing model written anew: that of `options.into` with the
/// weights of `input`, or an ONNX `input` with its weights stored otherwise. Empty if the output is
/// to hold weights alone. Throws, with the route, if it needs a graph and none is given.
std::optional<ConvertReport> convert_into(const std::string& input, const std::string& output,
                                          const ConvertOptions& options);

}  // namespace anyweights
