// Which format a file or a directory is in.
#pragma once

#include <string>

#include "formats/format.h"
#include "io/unpack_budget.h"

namespace anyweights {

/// The first format that takes it, or null.
const Format* format_of_file(const ModelFile& file);
const Format* format_of_directory(const Directory& directory);

/// Whether `name` ends as the files of some format do.
bool has_model_extension(const std::string& name);

/// The content of a compressed file, with the same neighbours.
ModelFile unpacked(const ModelFile& file, const Limits& limits, const UnpackBudget& around);

/// Throws if `file` is the innermost of too many archives and compressed files.
void check_archive_depth(const std::string& file, int wrappers);

}  // namespace anyweights
