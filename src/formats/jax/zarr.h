// One array in Zarr 2 or 3: a JSON description, and a value for each chunk of a regular grid.
#pragma once

#include <functional>
#include <string>

#include "anyweights/checkpoint.h"
#include "core/arena.h"
#include "core/bytes.h"

namespace anyweights::jax {

constexpr std::string_view kZarr2Description = ".zarray";
constexpr std::string_view kZarr3Description = "zarr.json";

struct ZarrSource {
  Source description;
  /// The chunk under a key such as "0.1". Its bytes are null if there is none.
  std::function<Source(const std::string& key)> chunk;
  /// The writer stored even the chunks that hold only the fill value, so a missing one is damage.
  bool has_every_chunk = false;
};

struct ZarrArray {
  Tensor tensor;
  /// Whether the fill value stands in for some chunks.
  bool is_filled = false;
};

/// The tensor is absent if it is damaged, or encoded in a way that is not read. Each chunk is
/// charged to `arena`.
ZarrArray read_zarr(const ZarrSource& source, Arena& arena);

}  // namespace anyweights::jax
