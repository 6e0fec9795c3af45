#pragma once

#include <string>
#include <vector>

#include "anyweights/convert.h"
#include "views/elementwise.h"

namespace anyweights {

/// Casts the floating tensors of a checkpoint, and keeps count of what overflows as they are read.
class CountedCast {
 public:
  /// Says in the notes which floating tensors it left alone.
  Checkpoint apply(Checkpoint model, DType dtype);

  /// Right once each tensor has been read exactly once.
  std::vector<ConvertReport::Overflow> overflows() const;

 private:
  std::vector<std::pair<std::string, OverflowCounter>> counters_;
};

/// Throws unless tensors can be cast to `dtype`.
void require_cast_target(DType dtype);

}  // namespace anyweights
