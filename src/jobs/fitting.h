// New values for the tensors of a model: whether they fit, and where they go.
#pragma once

#include <string>
#include <vector>

#include "anyweights/convert.h"
#include "formats/common/revision.h"
#include "views/elementwise.h"

namespace anyweights {

/// Pairs tensors by name. Quantization must have been spelled out on both sides.
class Fitting {
 public:
  /// Makes any cast that `options` ask for, and then throws one error that lists every name, shape
  /// and dtype that does not fit. `model` must outlive this.
  Fitting(const Checkpoint& weights, const Checkpoint& model, const ConvertOptions& options);

  /// Adds the new values to `revision`. Throws one error that lists every tensor that cannot be put
  /// back, and all that share their bytes but would not share their values.
  void apply(Revision& revision) const;

  /// The new tensors, in the model's order.
  std::vector<Tensor> tensors() const;

  /// The names of the tensors that keep their values.
  std::vector<std::string> kept() const;

  /// Adds the overflows and underflows, once the output has been written.
  void count_into(ConvertReport& report) const;

 private:
  struct Cast {
    Tensor source;
    DType dtype;
    std::shared_ptr<CastCounts> counts;
  };

  Tensor converted(Tensor tensor, DType dtype);

  const Checkpoint& model_;
  std::vector<BytesPtr> values_;  // For each tensor of the model. Null if it is kept.
  std::vector<Cast> casts_;
};

}  // namespace anyweights
