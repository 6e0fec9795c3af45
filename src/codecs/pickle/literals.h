#pragma once

#include <optional>
#include <string_view>

#include "anyweights/value.h"
#include "codecs/pickle/opcodes.h"
#include "io/cursor.h"

namespace anyweights::pickle {

/// Reads the operand of an opcode that pushes a constant: a number, a string or an empty container.
/// Empty, with nothing consumed, for any other opcode.
std::optional<Value::Content> read_literal(Opcode opcode, Cursor& cursor);

/// An integer on a line of its own.
Value::Content read_decimal(Cursor& cursor);

/// Under its Python 3 name.
Value::Symbol make_symbol(std::string_view module, std::string_view name);

/// "FILE is damaged: its pickle PREDICATE at byte N."
Error malformed(const Cursor& cursor, std::string_view predicate);

}  // namespace anyweights::pickle
