// A matrix in a block type, with the errors of each row fed forward.
#pragma once

#include <functional>
#include <vector>

#include "anyweights/checkpoint.h"
#include "kernels/feedback.h"

namespace anyweights {

/// Gives the spans that cover a row. They are large, so they are made only while they are needed.
using FeedbackSource = std::function<std::vector<kernels::Feedback>()>;

/// As `encoded`, for a type that takes feedback and a tensor that is not empty.
Tensor encoded_with_feedback(const Tensor& tensor, DType dtype, FeedbackSource feedback);

}  // namespace anyweights
