// Finding one member of a large JSON or UBJSON object, without holding any of it in memory.
#pragma once

#include <string_view>

#include "core/bytes.h"

namespace anyweights {

/// The bytes of the value under `key` in the object that `source` holds, or null if there is none.
BytesPtr ubjson_member(const Source& source, std::string_view key);

/// The same for JSON, if that value is an object or an array. NaN may stand for a number.
BytesPtr json_member(const Source& source, std::string_view key);

}  // namespace anyweights
