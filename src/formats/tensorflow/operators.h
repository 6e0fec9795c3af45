#pragma once

#include <optional>
#include <string_view>

namespace anyweights::tensorflow {

/// Whether the operator is known to do nothing but compute.
bool is_plain_operator(std::string_view type);

/// What an operator does beyond computing, if that is known: "an operator that reads files".
std::optional<std::string_view> risk_of(std::string_view type);

}  // namespace anyweights::tensorflow
