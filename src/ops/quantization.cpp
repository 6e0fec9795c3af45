#include <algorithm>

#include "anyweights/convert.h"
#include "core/bytes.h"
#include "core/names.h"

namespace anyweights {

Checkpoint spell_out_quantization(Checkpoint checkpoint) {
  const auto quantized = [](const Tensor& tensor) { return tensor.quantization != nullptr; };
  if (std::ranges::none_of(checkpoint.tensors, quantized)) return checkpoint;

  DistinctNames distinct;
  for (const Tensor& tensor : checkpoint.tensors) distinct.claim(tensor.name);
  std::vector<Tensor> tensors;
  for (Tensor& tensor : checkpoint.tensors) {
    const auto quantization = std::move(tensor.quantization);
    tensors.push_back(tensor);
    if (!quantization) continue;
    const auto add = [&](std::string_view key, Tensor parameter) {
      parameter.name = distinct.claim(join_name(tensor.name, key));
      tensors.push_back(std::move(parameter));
    };
    add("scale", quantization->scale);
    add("zero_point", quantization->zero_point);
    if (const auto& axis = quantization->axis) {
      add("axis", {{}, DType::I64, {}, bytes_of(std::span(&*axis, 1))});
    }
  }
  checkpoint.tensors = std::move(tensors);
  return checkpoint;
}

}  // namespace anyweights
