#pragma once

#include "anyweights/bytes.h"

namespace anyweights {

/// UTF-8 text as Latin-1, which is how pickle protocols 0 to 2 store bytes. Finding the size takes
/// one pass. Null if the text has a character past U+00FF.
BytesPtr latin1_from_utf8(BytesPtr text);

}  // namespace anyweights
