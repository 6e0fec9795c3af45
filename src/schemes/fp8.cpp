// Bytes times scales, for a tensor, a row or a block: DeepSeek's, Qwen's, Mistral's and fbgemm's
// FP8. DeepSeek keeps some experts as FP4 under the same method.

#include "schemes/scheme.h"

namespace anyweights::schemes {
namespace fp8 {
namespace {

// Despite its name, "_scale_inv" is a multiplier like the others.
const Tensor* take_scales(Layer& layer) {
  for (const char* ending : {"_scale_inv", "_scale"}) {
    if (const Tensor* scales = layer.take(layer.main().name + ending)) return scales;
  }
  const auto module = layer.before("weight");
  for (const char* name : {"scale", "qscale_weight"}) {
    if (const Tensor* scales = module ? layer.take(*module + name) : nullptr) return scales;
  }
  return nullptr;
}

std::optional<Weight> recognize(Layer& layer) {
  const Tensor& main = layer.main();
  const bool may_be_fp4 = main.dtype == DType::I8 || main.dtype == DType::F4;
  const Tensor* scales = is_fp8(main.dtype) || may_be_fp4 ? take_scales(layer) : nullptr;
  if (scales == nullptr) return std::nullopt;
  if (may_be_fp4 && (scales->dtype == DType::F8_E8M0 || layer.is_declared())) {
    return scaled_fp4(layer, main.name, *scales, 32);
  }
  if (may_be_fp4) return std::nullopt;  // Integers may be rotated, and nothing here says.
  std::vector<Block> declared;
  if (const std::vector<Json> sizes = layer.settings()["weight_block_size"].items();
      sizes.size() == 2) {
    declared.push_back({sizes[0].count().value_or(0), sizes[1].count().value_or(0)});
  }
  return scaled_bytes(layer, main.name, *scales, declared);
}

}  // namespace
}  // namespace fp8

Scheme fp8_scheme() { return {"FP8", "fp8 finegrained_fp8 fbgemm_fp8 mxfp8", fp8::recognize}; }

}  // namespace anyweights::schemes
