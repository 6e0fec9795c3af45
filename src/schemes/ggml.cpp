// ggml's NVFP4 has no place for the second scale, so GGUF keeps that in a tensor of its own.

#include "kernels/cast.h"
#include "schemes/scheme.h"
#include "views/blocks.h"

namespace anyweights::schemes {
namespace ggml {
namespace {

std::optional<Weight> recognize(Layer& layer) {
  const Tensor& main = layer.main();
  const auto module = layer.before("weight");
  const Tensor* factor =
      module && main.dtype == DType::NVFP4 ? layer.take(*module + "scale") : nullptr;
  if (factor == nullptr) return std::nullopt;
  const auto count = element_count(factor->shape);
  if (main.data->size() == 0 || !kernels::is_castable(factor->dtype) ||
      (count != 1 && (main.shape.size() != 3 || count != main.shape[0])))
    throw layer.misfit();
  return Weight{.name = main.name,
                .codes = {.shape = main.shape,
                          .codes = nullptr,
                          .type = DType::F4,
                          .bits = 4,
                          .block = {1, 16}},
                .floats = rescaled(decoded(main).data, *factor)};
}

}  // namespace
}  // namespace ggml

Scheme ggml_scheme() { return {"ggml", "", ggml::recognize}; }

}  // namespace anyweights::schemes
