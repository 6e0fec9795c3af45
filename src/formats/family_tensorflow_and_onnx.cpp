#include "formats/format.h"

namespace anyweights {

std::vector<Format> tensorflow_and_onnx_formats() { return {}; }

}  // namespace anyweights
