#pragma once

#include <optional>
#include <string>

#include "anyweights/error.h"

namespace anyweights {

/// If `format`, or else the name of `output`, asks for a format that holds a graph: why weights
/// alone cannot become that, and the way that leads there. `input` is for the commands in the hint.
std::optional<Error> needs_a_graph(const std::string& output, const std::string& format,
                                   const std::string& input);

}  // namespace anyweights
