// The types of recipes.h, with their errors fed forward.
#pragma once

#include "kernels/feedback.h"
#include "kernels/recipes.h"

namespace anyweights::kernels {

/// Takes one group after the other. Its scale is fitted to what the earlier groups have left for
/// it, and of the scales near that one it keeps the best after feedback within the group.
void round_with_feedback(const Recipe& recipe, Strip& strip, const Feedback& feedback,
                         StripOutput out, Isa isa);

}  // namespace anyweights::kernels
