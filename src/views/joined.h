#pragma once

#include <vector>

#include "anyweights/bytes.h"

namespace anyweights {

/// `parts`, end to end. The caller has checked that their sizes add up within 63 bits.
BytesPtr joined(std::vector<BytesPtr> parts);

}  // namespace anyweights
