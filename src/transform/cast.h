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

/// The type for a tensor that was `own` and has been worked on in F32, in a model that will be cast
/// to any `dtype`. It is F32 unless that cast has nothing left to do, and for the narrowest types.
DType precision_for(DType own, std::optional<DType> dtype);

/// For tensors that became F32 because their own type cannot hold a change.
Note note_on_widening(std::span<const std::string> names);

/// Decodes the weights of a scheme, in such a precision.
Checkpoint decode_for(Checkpoint model, std::optional<DType> dtype);

/// Throws unless tensors can be cast to `dtype`.
void require_cast_target(DType dtype);

}  // namespace anyweights
