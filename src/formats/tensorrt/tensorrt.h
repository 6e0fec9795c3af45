#pragma once

#include "formats/format.h"

namespace anyweights::tensorrt {

/// A serialized engine, bare or behind the metadata that Ultralytics puts in front of it.
Format format();

}  // namespace anyweights::tensorrt
