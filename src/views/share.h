#pragma once

#include <span>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// The part of `tensor` that one process holds: for each dimension, some ranges end to end. Unlike
/// a `slice`, it reads next to nothing between them, even where that takes more system calls.
Tensor share_of(const Tensor& tensor, std::span<const std::vector<Range>> ranges);

}  // namespace anyweights
