// The messages that give the type and the shape of values, and the attributes that are made of
// them.
#pragma once

#include <optional>

#include "codecs/hdf5/hdf5.h"
#include "codecs/hdf5/heaps.h"

namespace anyweights::hdf5 {

struct Space {
  Shape shape;
  Shape largest;  ///< What it may grow to. An unlimited dimension is `kUndefined`.
};

/// Empty for the null space, which has no shape and no elements.
std::optional<Space> read_space(File& file, Fields message);

Type read_type(Fields message);

/// `stored`, with the numbers in it little-endian.
BytesPtr little_endian(BytesPtr stored, const Type& type);

Attribute read_attribute(File& file, GlobalHeap& heap, Fields message);

}  // namespace anyweights::hdf5
