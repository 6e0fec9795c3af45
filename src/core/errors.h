#pragma once

#include <string>
#include <string_view>

#include "anyweights/error_messages.h"

namespace anyweights {

/// A placeholder for the flag `--name value`, in the text of a `Note` or an `Error`. Each front
/// names the option in its own way. To build one text on another, take `note.text(option)`.
std::string option(std::string_view name, std::string_view value = {});

/// `error`, with `ErrorDetails::rule` set.
Error with_rule(std::string rule, const Error& error);

/// `error`, with a code that is more exact than its kind.
Error with_code(std::string code, const Error& error);

constexpr const char* kMetadataNotText = "metadata_not_text";

/// Whether damage of this kind may leave tensors whole.
bool may_be_salvaged(const Error& error);

/// `error`, with a hint that also says so.
Error with_salvage_hint(const Error& error);

}  // namespace anyweights
