// The ways in which torch has laid objects out on disk. Each reader gives the root object, with
// its tensors rebuilt.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/torch/rebuilder.h"
#include "io/directory.h"

namespace anyweights::torch {

bool looks_like_legacy_stream(std::string_view head);
/// With `faults`, a stream that ends within its storages is read as far as it goes.
Value* read_legacy_stream(const Source& source, Rebuilder& rebuilder,
                          std::vector<Error>* faults = nullptr);

bool is_legacy_tar(const Directory& directory);
Value* read_legacy_tar(const Directory& directory, Rebuilder& rebuilder);

/// Torch puts every member of a zip under one folder, of any name. This is that folder, with its
/// slash, if it holds `marker` and a version.
std::optional<std::string> find_top_folder(const Directory& directory, std::string_view marker);

bool is_big_endian(const Directory& directory, const std::string& top);

Value* read_saved_zip(const Directory& directory, Rebuilder& rebuilder);
Value* read_script_zip(const Directory& directory, Rebuilder& rebuilder);

bool is_exported(const Directory& directory);
Value* read_exported(const Directory& directory, Rebuilder& rebuilder);

}  // namespace anyweights::torch
