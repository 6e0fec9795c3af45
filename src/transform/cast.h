#pragma once

#include <string>
#include <vector>

#include "anyweights/convert.h"
#include "views/elementwise.h"

namespace anyweights {

/// Casts the floating tensors of a checkpoint, and keeps count of what is lost as they are read.
class CountedCast {
 public:
  /// The first of `rules` that matches a tensor wins over `dtype`. Throws if one matches nothing.
  /// Says in the notes which floating tensors it left alone.
  Checkpoint apply(Checkpoint model, std::optional<DType> dtype,
                   std::span<const TensorType> rules = {});

  /// Adds the overflows and underflows, which are right once each tensor has been read exactly
  /// once.
  void count_into(ConvertReport& report) const;

 private:
  std::vector<std::pair<std::string, std::shared_ptr<CastCounts>>> counts_;
};

/// For a report that has its tensors and its counts.
void note_underflows(ConvertReport& report);

/// Throws unless tensors can be cast to `dtype`.
void require_cast_target(DType dtype);

}  // namespace anyweights
