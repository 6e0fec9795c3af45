// A checkpoint may store a variable in slices, each under a key of its own.
#pragma once

#include <string>
#include <vector>

#include "codecs/protobuf.h"
#include "formats/common/collector.h"
#include "views/assembled.h"

namespace anyweights::tensorflow {

struct Slice {
  /// From a TensorSliceProto of the variable `name`, whose shape is `whole`.
  Slice(const std::string& name, const protobuf::Message& extents, const Shape& whole,
        const Collector& collector);

  std::string key;
  Tile tile;  ///< With no data yet.
};

/// Whether `key` is that of a slice, and not the name of a variable.
inline bool is_slice_key(std::string_view key) { return key.starts_with('\0'); }

/// Throws unless each tile has the right size, and together they make up the variable.
BytesPtr join_slices(std::vector<Tile> tiles, DType dtype, const Shape& whole,
                     const std::string& file);

}  // namespace anyweights::tensorflow
