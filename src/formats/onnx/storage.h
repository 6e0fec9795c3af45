// Where an ONNX model keeps its weights: inside it, or in a file beside it.
#pragma once

#include <string>
#include <vector>

#include "anyweights/convert.h"
#include "formats/common/revision.h"
#include "io/output.h"

namespace anyweights::onnx {

struct Storage {
  /// The file of external data, if one must be written.
  std::optional<OutputFile> data;
  Notes notes;
};

struct StorageRequest {
  std::string model;   ///< The path of the model as it is.
  std::string output;  ///< The path that it is to have.
  /// The file of external data is there already: point into it, and do not write it.
  bool points_only = false;
};

/// Moves weights as `options` ask, and adds the changes to `revision`. By default they stay inline
/// or external, but all that is external goes to one file that is named after the output.
Storage arrange_storage(const StorageRequest& request, const ConvertOptions& options,
                        Revision& revision);

}  // namespace anyweights::onnx
