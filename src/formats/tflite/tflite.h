#pragma once

#include "formats/format.h"

namespace anyweights::tflite {

Format format();

}  // namespace anyweights::tflite
