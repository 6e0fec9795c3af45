// What becomes of an inert record in a pickle that must not call what it names.
#pragma once

#include <optional>
#include <string_view>

#include "core/arena.h"

namespace anyweights::torch {

/// Our own name for the record's type, if it is one of the few that are only values, such as
/// torch.Size, and its arguments are what that type takes.
std::optional<std::string_view> plain_type_of(const Value::Record& record);

/// A dict or a list to stand for the record `node`. A module gives its state dict. An object that
/// is only its attributes, items or entries gives those. Any other gives its type and its parts.
const Value* as_plain_data(const Value& node, Arena& arena);

}  // namespace anyweights::torch
