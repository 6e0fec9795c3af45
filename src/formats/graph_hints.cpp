#include <fmt/format.h>

#include <array>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/format.h"
#include "io/directory.h"

namespace anyweights {
namespace {

struct Route {
  std::string_view names;  // Formats and extensions, the usual extension first.
  std::string_view what;
  std::string_view exporters;
};

constexpr auto kRoutes = std::to_array<Route>({
    {".onnx onnx", "an ONNX model",
     "torch.onnx.export, `optimum-cli export onnx`, or tf2onnx for TensorFlow"},
    {".keras keras", "a Keras model", "model.save"},
    {".h5 .hdf5 hdf5", "a Keras model", "model.save or model.save_weights"},
    {".pb tf-graph", "a TensorFlow graph",
     "tf.saved_model.save, or convert_variables_to_constants_v2 for a frozen graph"},
    {"/ saved-model", "a SavedModel", "tf.saved_model.save, or model.export in Keras"},
    {".tflite .lite tflite", "a TFLite model",
     "tf.lite.TFLiteConverter, or ai_edge_torch.convert for PyTorch"},
    {".mlmodel", "a Core ML model", "coremltools.convert"},
    {".mlpackage .mlmodelc coreml", "a Core ML model", "coremltools.convert"},
});

constexpr std::string_view kEngineNames = ".engine .plan .trt tensorrt";

std::string engine_route(const std::string& output, const std::string& input) {
  const bool has_onnx = extension_of(input) == ".onnx";
  const std::string onnx = has_onnx ? shell_word(input) : "new.onnx";
  const std::string build =
      fmt::format("trtexec --onnx={} --saveEngine={}", onnx, shell_word(output));
  const std::string first = fmt::format(
      "first get an ONNX model, from torch.onnx.export or with\n"
      "  anyweights convert {} new.onnx --into old.onnx\nThen ",
      shell_word(input));
  return fmt::format(
      "{0}build the engine for GeForce and RTX cards, which needs no GPU:\n"
      "  python -m anyweights.tensorrt {2} {3} --gpus sm89\n"
      "or on the GPU that will run it:\n"
      "  FP32: {1}\n  FP16: {1} --fp16\n  INT8: {1} --int8 --calib=calibration.cache\n"
      "INT8 needs that calibration cache, or a model with QuantizeLinear nodes.",
      has_onnx ? "" : first, build, onnx, shell_word(output));
}

}  // namespace

std::optional<Error> needs_a_graph(const std::string& output, const std::string& format,
                                   const std::string& input) {
  const std::string asked = format.empty() ? extension_of(output) : lowercase(format);
  if (asked.empty()) return std::nullopt;
  if (has_word(kEngineNames, asked)) {
    return unsupported(output,
                       "cannot be written: weights alone are not a graph, and an engine is a graph "
                       "that only TensorRT can compile",
                       {"needs_a_graph", engine_route(output, input)});
  }
  for (const Route& route : kRoutes) {
    if (!has_word(route.names, asked)) continue;
    return unsupported(
        output,
        fmt::format("cannot be written: it would be {}, and weights alone are not a graph",
                    route.what),
        {"needs_a_graph",
         fmt::format("if you have such a model with other weights, put these into it:\n"
                     "  anyweights convert {} {} --into old{}\n"
                     "If not, load the weights into the code that defines the model, and use {}.",
                     shell_word(input), shell_word(output),
                     route.names.substr(0, route.names.find(' ')), route.exporters)});
  }
  return std::nullopt;
}

}  // namespace anyweights
