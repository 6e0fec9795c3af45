#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/output.h"

namespace anyweights {

struct ZipMember {
  std::string name;
  /// End to end.
  std::vector<BytesPtr> content;
  std::optional<std::string> tensor{};  ///< Its name, if the member holds one.
};

/// A zip archive of any size. Members are stored uncompressed, each at a multiple of 64 bytes, and
/// their CRCs are computed as they are copied. Equal members give equal bytes.
OutputFile lay_out_zip(std::string path, const std::vector<ZipMember>& members);

}  // namespace anyweights
