// From an output path to a format, and from a model to the files of that format.
#pragma once

#include <string>

#include "formats/format.h"

namespace anyweights {

/// What an output path asks for.
struct Target {
  const Format* format = nullptr;
  Destination destination;
  bool is_folder = false;
};

/// With `prefer_folder`, a path that names no format is a folder even if it does not end in a
/// slash.
Target resolve_target(const std::string& path, const SaveOptions& options, bool prefer_folder);

/// Where `format` puts a model in `folder`, under the name that Hugging Face libraries look for.
Destination destination_in(const std::string& folder, const Format& format);

/// Checks the tensors, and lays out the files. The state must have been bound, and quantization
/// spelled out. Metadata that describes the file that the model came from is left behind.
Output lay_out(Checkpoint& model, const Target& target, const SaveOptions& options);

}  // namespace anyweights
