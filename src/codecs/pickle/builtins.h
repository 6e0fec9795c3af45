#pragma once

#include "core/arena.h"

namespace anyweights::pickle {

/// What a call gives: the container or bytes, if it is one of Python's own ways to pickle those,
/// and otherwise a new `Record`. `arguments` is a `List`.
Value* record_call(Value* callable, Value* arguments, Arena& arena);

/// Applies Python's rule that the last value given for a key is the one that counts.
void drop_overwritten(Value::Map& map, Arena& arena);

/// Every use of a key is hashed and becomes a name, even if the file stores it only once.
void charge_for_keys(const Value::Map& map, Arena& arena);

}  // namespace anyweights::pickle
