#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/files.h"

namespace anyweights {

/// The name under which `Limits::set` knows a field.
std::string_view limit_name(std::uint64_t Limits::* limit);

std::vector<std::string> limit_names();

}  // namespace anyweights
