// Views that look each byte up in a table.
#pragma once

#include <array>
#include <cstdint>

#include "anyweights/bytes.h"
#include "anyweights/dtype.h"

namespace anyweights {

using ByteTable = std::array<std::uint8_t, 256>;

BytesPtr translated(const BytesPtr& source, const ByteTable& table);

/// The integer in the low `bits` of each byte, as `dtype`, which is I8 or U8.
BytesPtr extended(const BytesPtr& source, unsigned bits, DType dtype);

}  // namespace anyweights
