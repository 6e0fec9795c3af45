// The outside of a TensorRT plan. NVIDIA publishes no format: the layouts here are those of real
// engines from TensorRT 7.1 to 10.15 and TensorRT-RTX 1.7, and any other is reported as unknown.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"

namespace anyweights::tensorrt {

struct Plan {
  struct Section {
    std::string tag;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  std::string version{};  ///< "10.15.1.29". Empty if the layout is unknown.
  std::vector<Section> sections{};
  std::uint64_t size = 0;  ///< As the header states it.
  BytesPtr checked{};      ///< The part that has a checksum, if any.
  bool is_rtx = false;
};

bool looks_like_plan(std::string_view head);

/// Reads only headers. The stated size may be more than `source` holds.
Plan read_plan(const Source& source);

}  // namespace anyweights::tensorrt
