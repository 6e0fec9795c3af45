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

/// The type to round a tensor to after working on it in F32. `own` is its original type, and
/// `dtype` is any that the model will be cast to later. With `dtype`, the result is BF16 for BF16
/// and else F32. Without, it is `own` for F16 and BF16, and else F32.
DType precision_for(DType own, std::optional<DType> dtype);

/// For tensors that became F32 because their own type cannot hold a change.
Note note_on_widening(std::span<const std::string> names);

/// Decodes the weights of a scheme, in a precision that suits a later cast to `dtype`.
Checkpoint decode_for(Checkpoint model, std::optional<DType> dtype);

/// Throws unless tensors can be cast to `dtype`.
void require_cast_target(DType dtype);

}  // namespace anyweights
