#pragma once

#include <optional>

#include "core/bytes.h"

namespace anyweights {

/// Says what a file is, if it is one of the things that people mistake for a model, such as a Git
/// LFS pointer or an error page, or a format that is known but not read.
std::optional<Error> identify_non_model(const Source& source);

/// Whether it is what macOS leaves beside a file, as "._NAME", in archives and on foreign disks.
bool is_macos_metadata(const Source& source);

/// For a file that only has the extension of `what`, as in "an ONNX model".
Error misnamed(const Source& source, std::string_view what);

}  // namespace anyweights
