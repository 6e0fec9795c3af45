#pragma once

#include "anyweights/bytes.h"

namespace anyweights {

/// Reads both only as far as their first difference.
bool same_bytes(const Bytes& a, const Bytes& b, const Execution& execution = {});

}  // namespace anyweights
