// Quantizes a matrix to a block type with error feedback, as in GPTQ: each rounding error is
// compensated in the later columns of its row.
#pragma once

#include <functional>
#include <vector>

#include "anyweights/checkpoint.h"
#include "kernels/feedback.h"

namespace anyweights {

/// Gives the feedback for each span of columns. That is large, so it is made only when needed.
using FeedbackSource = std::function<std::vector<kernels::Feedback>()>;

/// As `encoded`, for a type that takes feedback and a tensor that is not empty.
Tensor encoded_with_feedback(const Tensor& tensor, DType dtype, FeedbackSource feedback);

}  // namespace anyweights
