// Which files make up a model, and what their copies are called.
#pragma once

#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "io/output.h"

namespace anyweights {

struct Copy {
  std::string from;
  std::string to;
};

struct Copies {
  /// The last is the one that readers open. An ONNX model's external data is not among them.
  std::vector<Copy> files;
  /// Files that name the others, and so are written anew.
  std::vector<OutputFile> pointers{};
};

/// Throws if `output` asks for another format, or cannot stand for all of the files.
Copies plan_copies(const Checkpoint& model, const std::string& output);

/// Those files of a TensorFlow model that are an index or a V1 checkpoint.
std::vector<std::string> tables_of(const Checkpoint& model);

}  // namespace anyweights
