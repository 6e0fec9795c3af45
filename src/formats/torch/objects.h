#pragma once

#include <functional>
#include <string>

#include "anyweights/files.h"
#include "formats/torch/rebuilder.h"

namespace anyweights::torch {

/// Gives the root of a file's objects, with its tensors rebuilt.
using ReadRoot = std::function<Value*(Rebuilder&)>;

/// What all formats made of pickles share, since any pickle may hold torch's tensors: runs `read`,
/// names the tensors, and reports the findings, even if `read` fails halfway.
Checkpoint read_objects(const std::string& file, const OpenOptions& options, const ReadRoot& read);

}  // namespace anyweights::torch
