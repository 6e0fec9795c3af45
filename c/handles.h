// The handles that several files look into.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "boundary.h"

struct anyweights_buffer {
  anyweights::Buffer buffer;
};

struct anyweights_tensor {
  /// It has no `quantization`: scales are listed as tensors of their own.
  anyweights::Tensor tensor;
  /// Its values may be codes, which mean nothing without scales that lie in other tensors.
  bool needs_scales = false;
};

struct anyweights_model {
  struct Listed {
    anyweights_tensor handle;
    /// Its place in `checkpoint`, unless that has it as integers with their scales.
    std::optional<std::size_t> place;
  };

  /// What is written. Unlike `listed`, it has integers with their scales, and shapes as stored.
  anyweights::Checkpoint checkpoint;
  std::vector<Listed> listed;
  std::map<std::string, std::size_t, std::less<>> index_by_name;
  anyweights_notes notes;
};

namespace anyweights::c {

/// Views a literal, so it ends in a NUL.
inline anyweights_string to_c(DType dtype) {
  const std::string_view name = info(dtype).name;
  return {name.data(), name.size()};
}

}  // namespace anyweights::c
