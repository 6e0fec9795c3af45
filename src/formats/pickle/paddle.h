// What `paddle.load` does beyond unpickling.
#pragma once

#include "core/arena.h"

namespace anyweights::pickle {

/// If Paddle wrote the pickle: reads its uint16 arrays as the bfloat16 that they stand for, and
/// joins the arrays that it cut into slices. The arrays in `arena` have been rebuilt.
void follow_paddle(Value& root, Arena& arena);

}  // namespace anyweights::pickle
