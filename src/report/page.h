#pragma once

#include <string>
#include <string_view>

namespace anyweights::report {

/// A file of the folder page/, which the build embeds.
std::string_view embedded(std::string_view name);

/// The page NAME.html with its style, its scripts and `json` inside it.
std::string assemble(std::string_view name, std::string_view json);

/// Whether a file that starts with `head` was made by `assemble`.
bool is_page(std::string_view head);

}  // namespace anyweights::report
