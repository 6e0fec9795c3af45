#pragma once

#include "anyweights/edit.h"

namespace anyweights {

/// The entry that `setting` stands for in GGUF. `old` is the entry that it replaces, or null.
Metadata::Entry typed_entry_for(const Setting& setting, const Metadata::Entry* old);

}  // namespace anyweights
