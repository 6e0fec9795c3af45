// LevelDB's sorted table, in which TensorFlow keeps checkpoints: blocks of keys and values, each
// with a CRC-32C and perhaps compressed with Snappy; a block that lists them; and a footer.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "anyweights/files.h"
#include "core/bytes.h"

namespace anyweights {

namespace sorted_table {
constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr std::uint64_t kFooterBytes = 48;
constexpr std::uint64_t kTrailerBytes = 5;  // The compression, and the checksum.
constexpr std::uint8_t kUncompressed = 0;
constexpr std::uint8_t kSnappy = 1;
constexpr std::uint32_t kMaskDelta = 0xa282ead8;
}  // namespace sorted_table

using SortedTable = std::map<std::string, BytesPtr, std::less<>>;

/// The magic number is at the end.
bool looks_like_sorted_table(const Bytes& file);

/// Values stay where they lie. The `verify()` of each compares the checksum of its block, which
/// covers its key too.
SortedTable read_sorted_table(const Source& source, const Limits& limits);

/// Checksums are stored masked, because a CRC is weak over bytes that hold CRCs.
std::uint32_t unmask_crc(std::uint32_t stored);

}  // namespace anyweights
