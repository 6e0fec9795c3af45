// JSON files as people save them: UTF-8 or UTF-16, with or without a byte order mark.
#pragma once

#include <string_view>

#include "core/arena.h"
#include "core/bytes.h"

namespace anyweights {

/// Whether a file that starts with `head` may be a JSON object.
bool looks_like_json_object(std::string_view head);

/// Objects become a `Map` with text keys, in file order.
Value* read_json(const Source& source, Arena& arena);

}  // namespace anyweights
