#pragma once

#include <cstdint>

#include "io/cursor.h"

namespace anyweights::pickle {

/// How many objects the pickles from `cursor` on make at the least. It builds none of them, and
/// gives up at anything that it does not understand, or once it has counted past `most`.
std::uint64_t count_objects(Cursor cursor, std::uint64_t most);

}  // namespace anyweights::pickle
