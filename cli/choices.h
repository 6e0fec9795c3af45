// What the placeholders of the help, such as FILE and DTYPE, stand for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace anyweights::cli {

/// The words that may stand in its place, or none if they cannot be listed.
std::vector<std::string> choices_for(std::string_view placeholder);

bool stands_for_a_path(std::string_view placeholder);

}  // namespace anyweights::cli
