#pragma once

#include <string_view>

#include "core/arena.h"
#include "formats/python_objects/element_type.h"
#include "io/cursor.h"

namespace anyweights::numpy {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  python::ElementType type;
  Shape shape;
  bool fortran = false;
};

/// Reads the header of a .npy file, versions 1 to 3, and leaves the cursor at the data.
Header read_header(Cursor& cursor, const Limits& limits);

}  // namespace anyweights::numpy
