#pragma once

#include "formats/format.h"

namespace anyweights::onnx {

Format format();

}  // namespace anyweights::onnx
