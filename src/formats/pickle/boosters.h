#pragma once

#include <span>
#include <string>

#include "formats/pickle/estimators.h"

namespace anyweights::pickle {

/// Adds the native model of each XGBoost and LightGBM booster to `Checkpoint::attachments`.
void attach_boosters(std::span<const Located> models, const std::string& file,
                     Checkpoint& checkpoint);

}  // namespace anyweights::pickle
