// Deflate streams, read in place. See unpacked_stream.h.
#pragma once

#include <cstdint>

#include "core/bytes.h"
#include "io/unpack_budget.h"

namespace anyweights {

/// No deflate stream unpacks to more times its size.
constexpr std::uint64_t kBestDeflateRatio = 1032;

/// The `size` bytes that a raw deflate stream holds.
BytesPtr inflate_raw(Source compressed, std::uint64_t size);

/// The content of a gzip file. Finding its size takes one pass, which also checks its CRC.
BytesPtr inflate_gzip(Source compressed, const UnpackBudget& budget = {});

}  // namespace anyweights
