// What the user lets a scan pass.
#pragma once

#include "anyweights/check.h"

namespace anyweights {

/// Moves the findings that `options` allow to `ScanReport::allowed`.
void apply_allowances(ScanReport& report, const ScanOptions& options);

}  // namespace anyweights
