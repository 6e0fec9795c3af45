#pragma once

#include <cstdint>

#include "core/bytes.h"

namespace anyweights {

/// The bytes of `source`, held to a CRC-32 with no second pass over them.
///
/// Each read adds its range to a running checksum, in any order and from any thread. The read that
/// completes the picture throws if it does not match, and `verify()` reads whatever was left out.
BytesPtr with_crc32(Source source, std::uint32_t expected);

}  // namespace anyweights
