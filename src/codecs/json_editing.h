// Changes to a JSON file that leave all else as it is: its order, its spacing and its numbers.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace anyweights {

/// Gives the new value, as JSON, for a member whose value is the text `value`, or nothing to keep
/// it.
using JsonTextChange =
    std::function<std::optional<std::string>(std::string_view key, std::string_view value)>;

/// Offers `change` each member that has text for its value, at any depth. Empty unless `json` is
/// what Python reads, with NaN, Infinity and integers of any length.
std::optional<std::string> replace_json_texts(std::string_view json, const JsonTextChange& change);

/// Drops each member of this name from the top object, and from its "text_config". `json` is valid.
std::string without_json_member(std::string_view json, std::string_view key);

/// Gives each such member `value`, which is JSON. If there is none, it is appended.
std::string with_json_value(std::string_view json, std::string_view key, std::string_view value);

/// Appends a member to the top object of `json`, which is valid. `value` is JSON.
std::string with_json_member(std::string json, std::string_view key, std::string_view value);

}  // namespace anyweights
