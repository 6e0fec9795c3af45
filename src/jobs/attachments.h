#pragma once

#include <optional>
#include <string>

#include "anyweights/convert.h"

namespace anyweights {

/// If `output` is named like a file that `input` holds whole, writes that file. Several are
/// numbered: model-1.ubj, model-2.ubj.
std::optional<ConvertReport> extract_attachment(const std::string& input, const std::string& output,
                                                const ConvertOptions& options);

}  // namespace anyweights
