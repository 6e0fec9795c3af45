// Each field of a config is used, known to be harmless, or named.
#pragma once

#include "anyweights/note.h"
#include "llm/config.h"

namespace anyweights::llm {

/// Throws unless the config agrees with what llama.cpp has built in for its architecture.
void check_assumptions(const Config& config);

/// Call this after the settings and the rules have read their fields. Throws if an unread field is
/// known to change the model's output, and notes those that are not known to be harmless.
void account_for_fields(const Config& config, Notes& notes);

}  // namespace anyweights::llm
