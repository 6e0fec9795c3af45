#include "formats/format.h"
#include "formats/onnx/onnx.h"

namespace anyweights {

std::vector<Format> tensorflow_and_onnx_formats() { return {onnx::format()}; }

}  // namespace anyweights
