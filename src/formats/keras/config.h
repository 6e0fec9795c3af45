// The JSON in which Keras describes a model, and from which it builds the model again.
#pragma once

#include "core/arena.h"
#include "formats/format.h"

namespace anyweights::keras {

/// The metadata key of the architecture, whichever layout it came from.
constexpr std::string_view kModelConfig = "model_config";

/// `Finding::what` for a class that is not Keras's own.
constexpr const char* kNamedClass = "a class that its configuration names";

/// Reports the findings of a configuration, and sets `checkpoint.graph` if it describes a model.
/// One that cannot be parsed is a note and a finding, since the weights do not depend on it.
void read_config(const Source& json, const OpenOptions& options, Checkpoint& checkpoint);

/// Reports all that Keras would import, run or open to build the objects under `node`.
void scan_config(const Value* node, const OpenOptions& options);

/// The value under a key as Python sees it: of two equal keys, the last counts.
const Value* last_member(const Value* map, std::string_view key);

}  // namespace anyweights::keras
