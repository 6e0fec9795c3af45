#pragma once

#include <optional>

#include "core/bytes.h"
#include "io/directory.h"

namespace anyweights {

/// Says what a file is, if it is one of the things that people mistake for a model, such as a Git
/// LFS pointer or an error page, or a format that is known but not read.
std::optional<Error> identify_non_model(const Source& source);

/// The parts of that for an archive, and for a model, of a kind that is not read.
std::optional<Error> identify_foreign_archive(std::string_view file, std::string_view head);
std::optional<Error> identify_foreign_model(std::string_view file, std::string_view head);
std::optional<Error> identify_foreign_model(const Directory& archive);

/// Whether it is what macOS leaves beside a file, as "._NAME", in archives and on foreign disks.
bool is_macos_metadata(const Source& source);

/// For a file that only has the extension of `what`, as in "an ONNX model".
Error misnamed(const Source& source, std::string_view what);

}  // namespace anyweights
