// Each field of a config is used, known to be harmless, or named.
#pragma once

#include "anyweights/note.h"
#include "llm/config.h"

namespace anyweights::llm {

/// Throws unless the config agrees with what llama.cpp has built in for its architecture.
void check_assumptions(const Config& config);

/// For when the settings and the rules have had their turn. Throws if one of the other fields is
/// known to change the result, and names those that are not known to be harmless.
void account_for_fields(const Config& config, Notes& notes);

}  // namespace anyweights::llm
