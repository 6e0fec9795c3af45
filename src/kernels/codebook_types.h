// The IQ1, IQ2 and IQ3 types, which round runs of weights to the entries of a codebook.
#pragma once

#include "anyweights/dtype.h"
#include "kernels/feedback.h"

namespace anyweights::kernels {

/// The largest magnitude that the type takes, or 0 if it is of another kind.
float range_of_codebook_type(DType dtype);

/// Makes a block of each row of the strip. Errors count as `feedback` says; or, if that is null,
/// as the strip's importance does, if it has any.
void round_to_codebook(DType dtype, Strip& strip, bool has_importance, const Feedback* feedback,
                       StripOutput out, Isa isa);

}  // namespace anyweights::kernels
