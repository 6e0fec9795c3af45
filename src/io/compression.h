// Files that are compressed as a whole: gzip, zlib, bzip2, xz, lzma, lz4, zstd and joblib's old ZF.
//
// gzip is read in place (see inflate.h). The others are unpacked once into a `Spool`: most of their
// decoders cannot be copied, so every step back would mean starting over.
#pragma once

#include <optional>
#include <string_view>

#include "anyweights/files.h"
#include "core/bytes.h"
#include "io/unpack_budget.h"

namespace anyweights {

/// The name of the compression of a file that starts with `head`, if it has any.
std::optional<std::string_view> compression_of(std::string_view head);

/// The content of such a file, held to its checksum if it has one. `around` is the budget of
/// the file that it lies in.
Source decompress(const Source& source, const Limits& limits, const UnpackBudget& around = {});

}  // namespace anyweights
