#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/convert.h"

namespace anyweights {

/// The inputs whose products with each other are kept.
constexpr std::uint64_t kCalibrationSpan = 256;

/// What one weight met while an engine ran the model on a text. Gradients are those of the loss
/// under labels that were drawn from the model's own predictions. For a table of tokens, the
/// gradient takes the place of the input, and the token that of the gradient.
struct MatrixSums {
  std::string name;  ///< In the model's folder, or in transformers.
  Shape shape;       ///< Of a matrix, or of a stack of them. What follows is for each in turn.
  bool has_inputs_last = true;
  std::vector<float> counts{};   ///< Of its tokens.
  std::vector<float> squares{};  ///< For each input, the sum of its squares.
  /// For each output, the sum of its squared gradient times the squared length of the input.
  std::vector<float> gradients{};
  /// Empty for a stack. For each input, the sums of its products with the `kCalibrationSpan` inputs
  /// of its span, which may weigh tokens unequally.
  std::vector<float> products{};
};

struct Calibration {
  std::string dataset;  ///< A name for the text.
  std::uint32_t chunks = 0;
  std::uint32_t chunk_size = 0;  ///< In tokens.
  /// A weight with two uses, such as a tied embedding, comes twice.
  std::vector<MatrixSums> matrices{};
};

/// Writes the file for `GgufOptions::imatrix`, under the names and layouts that `model`, which has
/// a folder, gets in GGUF. A dry run needs no matrices, and tells early whether it would work.
ConvertReport write_importance_matrix(const Checkpoint& model, Calibration calibration,
                                      const std::string& path, const SaveOptions& options = {});

}  // namespace anyweights
