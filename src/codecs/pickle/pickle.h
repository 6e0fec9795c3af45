// An interpreter for pickle protocols 0 to 5 that imports nothing and calls nothing.
//
// An import becomes a `Symbol` and a call becomes a `Record`. There is no list of forbidden names,
// because no name has any effect; the few calls that build Python's own containers are recognised
// and become those containers.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "core/arena.h"
#include "io/cursor.h"

namespace anyweights::pickle {

/// What Python would do with a name.
enum class Event : std::uint8_t {
  imported,
  reached,  ///< Imported as an attribute of an attribute, which may lie in any other module.
  reused,   ///< Put on the stack once more.
  called,
  changed,  ///< Given new attributes.
};

/// Each may be empty.
struct Hooks {
  /// Gives the node that stands for a persistent id, which is how torch refers to its storages.
  std::function<Value*(Value* id)> persistent_load{};
  /// Is given each object that has just got its state. It may read on from the cursor, which is
  /// where joblib puts an array.
  std::function<void(Value& object)> after_build{};
  std::function<void(Event, std::string_view name)> watch{};
};

/// Reads one pickle, and leaves the cursor just past it. Long bytes and text stay in the file.
Value* read(Cursor& cursor, Arena& arena, const Hooks& hooks = {});

/// Whether `head` starts as pickles have since protocol 2.
bool starts_with_protocol(std::string_view head);

/// Whether `head` starts as an older pickle of a container or an object would. So does much else.
bool starts_like_old_pickle(std::string_view head);

/// The content of bytes, of a bytearray or of a Python 2 string. Otherwise null.
BytesPtr bytes_in(const Value* value);

}  // namespace anyweights::pickle
