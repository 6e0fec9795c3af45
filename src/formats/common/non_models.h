#pragma once

#include <optional>

#include "core/bytes.h"

namespace anyweights {

/// Says what a file is, if it is one of the things that people mistake for a model, such as a Git
/// LFS pointer or an error page, or a format that is known but not read.
std::optional<Error> identify_non_model(const Source& source);

/// For a file that only has the extension of `what`, as in "an ONNX model".
Error misnamed(const Source& source, std::string_view what);

}  // namespace anyweights
