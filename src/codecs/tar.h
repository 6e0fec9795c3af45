#pragma once

#include <string_view>

#include "core/bytes.h"
#include "io/directory.h"

namespace anyweights {

/// Needs the first 512 bytes.
bool looks_like_tar(std::string_view head);

/// The regular files of a ustar, GNU or pax archive. Symbolic links are never followed.
Archive::Members read_tar(const Source& source);

}  // namespace anyweights
