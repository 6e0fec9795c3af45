// NVIDIA's Model Optimizer: FP8 times a scale, or NVFP4 with a second scale that multiplies the
// first.

#include "anyweights/text.h"
#include "core/names.h"
#include "schemes/scheme.h"

namespace anyweights::schemes {
namespace modelopt {
namespace {

std::optional<Weight> recognize(Layer& layer) {
  constexpr std::string_view kKnown =
      "FP8 FP8_PER_CHANNEL_PER_TOKEN FP8_PB_WO MXFP8 NVFP4 W4A16_NVFP4 MIXED_PRECISION";
  const Tensor& main = layer.main();
  const bool is_fp4 = main.dtype == DType::U8 && layer.has(main.name + "_scale_2");
  if (!is_fp4 && !(layer.is_declared() && layer.has(main.name + "_scale"))) return std::nullopt;
  const std::string_view algorithm = layer.settings().text("quant_algo");
  if (!algorithm.empty() && !has_word(kKnown, algorithm))
    throw layer.refusal("ModelOpt's " + quote(algorithm));
  const Tensor& scales = layer.need(main.name + "_scale");
  if (is_fp8(main.dtype)) return scaled_bytes(layer, main.name, scales);
  if (!is_fp4 || scales.dtype != DType::F8_E4M3) throw layer.misfit();
  Weight weight = scaled_fp4(layer, main.name, scales, 16);
  weight.codes.factor = layer.need(main.name + "_scale_2");
  return weight;
}

}  // namespace
}  // namespace modelopt

Scheme modelopt_scheme() { return {"ModelOpt", "modelopt modelopt_fp4", modelopt::recognize}; }

}  // namespace anyweights::schemes
