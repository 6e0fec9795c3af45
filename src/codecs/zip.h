#pragma once

#include <string_view>

#include "anyweights/files.h"
#include "core/bytes.h"
#include "io/directory.h"

namespace anyweights {

bool looks_like_zip(std::string_view head);

/// Reads only the central directory. Members are inflated and held to their CRC-32 as they are
/// read; one that is encrypted, or compressed in another way, is there but absent.
Archive::Members read_zip(const Source& source, const Limits& limits);

}  // namespace anyweights
