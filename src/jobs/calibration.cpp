#include "llm/calibration.h"

#include "anyweights/calibration.h"
#include "core/errors.h"

namespace anyweights {

ConvertReport write_importance_matrix(const Checkpoint& model, Calibration calibration,
                                      const std::string& path, const SaveOptions& options) {
  const Checkpoint matrix = llm::importance_matrix_of(model, std::move(calibration));
  if (matrix.tensors.empty() && !options.dry_run) {
    throw unsupported(model.path, "has none of the matrices that were measured",
                      "calibrate the folder that has its weights as floats.");
  }
  SaveOptions as_gguf = options;
  as_gguf.format = matrix.format;
  ConvertReport report;
  report.files = save(matrix, path, as_gguf);
  report.tensors = matrix.tensors;
  report.notes = matrix.notes;
  return report;
}

}  // namespace anyweights
