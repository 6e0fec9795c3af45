#pragma once

#include "formats/format.h"

namespace anyweights::onnx {

Format format();

PatchHooks patch_hooks();

}  // namespace anyweights::onnx
