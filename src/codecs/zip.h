#pragma once

#include <string_view>
#include <vector>

#include "anyweights/files.h"
#include "core/bytes.h"
#include "io/directory.h"

namespace anyweights {

bool looks_like_zip(std::string_view head);

/// For an archive that has other bytes before it, which readers of zip accept.
bool ends_like_zip(const Bytes& bytes);

/// Reads only the central directory. Members are inflated and held to their CRC-32 as they are
/// read; one that is encrypted, or compressed in another way, is there but absent.
Archive::Members read_zip(const Source& source, const Limits& limits);

/// Where a member lies, and each of the places that hold its CRC-32.
struct ZipSeal {
  BytesPtr content;  ///< As `read_zip` gives it.
  std::uint64_t offset = 0;
  std::vector<std::uint64_t> crc_offsets;
};

/// Those of the members that are stored uncompressed. `source` is a whole file.
std::vector<ZipSeal> read_zip_seals(const Source& source, const Limits& limits);

/// The uncompressed members that lie whole at the front of an archive that has lost its end.
Archive::Members salvage_zip(const Source& source, const Limits& limits);

}  // namespace anyweights
