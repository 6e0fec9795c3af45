// Random access to deflate streams, in bounded memory.
//
// A decoder is parked where each read ends, so reading in order costs nothing extra. Once a reader
// has gone back, decoders also leave copies of their state on the way, and a later read starts from
// the nearest of those. If it keeps going back, the stream is unpacked once, to a temporary file.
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
