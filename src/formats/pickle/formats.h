#pragma once

#include "formats/format.h"

namespace anyweights::pickle {

/// What `pickle.dump` writes.
Format plain_format();

/// What `joblib.dump` writes. Only the first array tells it from a pickle, so they share a reader.
Format joblib_format();
Format skops_format();

}  // namespace anyweights::pickle
