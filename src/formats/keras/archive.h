// New weights in a .keras file, which is a zip archive.
#pragma once

#include <string>

#include "anyweights/files.h"
#include "views/splices.h"

namespace anyweights::keras {

/// The archive at `path` with every member stored, so that its weights have a location. It lies in
/// an unnamed file that answers to the same path.
BytesPtr uncompressed_archive(const std::string& path, const Limits& limits);

/// Makes the CRC of each member fit the splices in it. With `check_old`, the old CRC is compared
/// first, so that the new one cannot vouch for damage in what is kept.
void reseal_archive(Splices& archive, const std::string& path, bool check_old,
                    const Limits& limits);

}  // namespace anyweights::keras
