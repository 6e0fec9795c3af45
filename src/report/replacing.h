#pragma once

#include <string>
#include <string_view>

namespace anyweights::report {

/// An empty file, or one whose start says that it is an earlier report, may go without `force`.
bool is_expendable(const std::string& path, bool (*is_report)(std::string_view head));

}  // namespace anyweights::report
