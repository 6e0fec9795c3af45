// What a model was made from, as it records that in its metadata.
#pragma once

#include <string>
#include <string_view>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// Its value is a JSON list of steps, the earliest first.
constexpr std::string_view kProvenanceKey = "anyweights.made_from.v1";

/// Appends `step`, which is JSON, in the model and in each of its parts.
void record_step(Checkpoint& model, const std::string& step);

/// What to call an input in a file that may be published: no folders of this machine, no secrets.
std::string public_name(const std::string& path);

}  // namespace anyweights
