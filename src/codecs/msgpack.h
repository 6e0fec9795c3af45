// MessagePack. Its libraries want the whole message in memory, and this leaves the bulk where it
// is.
#pragma once

#include <cstdint>
#include <functional>

#include "core/arena.h"
#include "io/cursor.h"

namespace anyweights::msgpack {

/// Makes the node for a value of an extension type.
using Extension = std::function<Value*(std::int8_t type, const Source& content)>;

/// The value at the cursor. With no `extension`, one of those is damage.
Value* read(Cursor& cursor, Arena& arena, const Extension& extension = {});

}  // namespace anyweights::msgpack
