#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "anyweights/files.h"
#include "core/bytes.h"

namespace anyweights::safetensors {

/// What the JSON says, with every field of the right type. Nothing else has been checked.
struct Header {
  struct Extent {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  /// `data` is null, unless the dtype is unknown: then it is absent, and says so.
  std::vector<Tensor> tensors;
  std::vector<Extent> extents;
  Metadata metadata;
  /// Tensors whose entries are in a form that the reference reads, but the specification lacks.
  std::vector<std::string> irregular;
  /// If a value of the metadata is not text. It is then there as its JSON.
  std::optional<Error> metadata_fault;
};

/// Parses the `size` bytes of JSON in `source`. The caller has checked the size.
Header parse_header(const Source& source, std::uint64_t size, const Limits& limits);

/// The reference library's phrase for any fault of the JSON.
constexpr const char* kInvalidJson = "invalid JSON in header";

}  // namespace anyweights::safetensors
