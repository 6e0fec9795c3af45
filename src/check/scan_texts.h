// What `scan` looks for in JSON and in chat templates.
#pragma once

#include <vector>

#include "anyweights/check.h"
#include "formats/format.h"

namespace anyweights {

/// Stable-Baselines3 keeps pickles in the JSON of a member named "data", in base64. If `file` is
/// such a one, reports what they would call.
void report_pickles_in_json(const ModelFile& file, const OpenOptions& options);

/// If `file` is a config or a chat template: what deserves a warning.
std::vector<Note> warnings_on_sidecar(const ModelFile& file, const Limits& limits);

/// The same for the chat templates in a model's metadata.
std::vector<Note> warnings_on_metadata(const Metadata& metadata);

}  // namespace anyweights
