#pragma once

#include "formats/format.h"

namespace anyweights::coreml {

/// A .mlmodel file, a .mlpackage and a compiled .mlmodelc.
Format format();

}  // namespace anyweights::coreml
