// zstd streams, read in place. See unpacked_stream.h.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/bytes.h"

namespace anyweights {

constexpr std::string_view kZstdMagic = "\x28\xB5\x2F\xFD";

/// The `size` bytes that one frame holds. Reading the last of them throws if it holds more.
BytesPtr zstd_frame(Source compressed, std::uint64_t size, bool has_checksum = false);

/// All that a small frame holds. Throws if that is more than `most` bytes.
std::string zstd_content(const Source& compressed, std::uint64_t most);

}  // namespace anyweights
