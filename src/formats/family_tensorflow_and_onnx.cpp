#include "formats/format.h"
#include "formats/onnx/onnx.h"
#include "formats/tensorflow/tensorflow.h"

namespace anyweights {

std::vector<Format> tensorflow_and_onnx_formats() {
  return {onnx::format(), tensorflow::checkpoint_format(), tensorflow::graph_format(),
          tensorflow::saved_model_format()};
}

}  // namespace anyweights
