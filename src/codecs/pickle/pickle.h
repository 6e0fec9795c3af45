// An interpreter for pickle protocols 0 to 5 that imports nothing and calls nothing.
//
// An import becomes a `Symbol` and a call becomes a `Record`. There is no list of forbidden names,
// because no name has any effect; the few calls that build Python's own containers are recognised
// and become those containers.
#pragma once

#include <functional>

#include "core/arena.h"
#include "io/cursor.h"

namespace anyweights::pickle {

/// Gives the node that stands for a persistent id, which is how torch refers to its storages.
using PersistentLoad = std::function<Value*(Value* id)>;

/// Reads one pickle, and leaves the cursor just past it. Long bytes and text stay in the file.
Value* read(Cursor& cursor, Arena& arena, const PersistentLoad& persistent_load = {});

/// The content of bytes, of a bytearray or of a Python 2 string. Otherwise null.
BytesPtr bytes_in(const Value* value);

}  // namespace anyweights::pickle
