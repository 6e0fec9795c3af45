// TensorStore's OCDBT: a B+tree of keys and values in a few large files. Its own library is built
// with Bazel and brings gRPC along. docs/training.md has the layout.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "anyweights/limits.h"
#include "io/directory.h"

namespace anyweights::ocdbt {

constexpr const char* kManifest = "manifest.ocdbt";

/// Opens a file by its path from the folder of the manifest.
using OpenFile = std::function<Source(const std::string& path)>;

/// The keys and values of the newest version. A value that its file is too short for is absent.
Archive::Members read_store(const Source& manifest, const OpenFile& open_file,
                            const Limits& limits);

}  // namespace anyweights::ocdbt
