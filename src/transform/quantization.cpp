#include <algorithm>

#include "anyweights/convert.h"
#include "core/names.h"
#include "views/blocks.h"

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
    for (Tensor parameter : quantization->parameters) {
      parameter.name = distinct.claim(join_name(tensor.name, parameter.name));
      tensors.push_back(std::move(parameter));
    }
  }
  checkpoint.tensors = std::move(tensors);
  return checkpoint;
}

Checkpoint dequantize(Checkpoint checkpoint) {
  for (Tensor& tensor : checkpoint.tensors) {
    if (is_block_type(tensor.dtype)) {
      tensor = decoded(tensor);
      checkpoint.metadata.erase("general.file_type");
    }
    if (!tensor.quantization) continue;
    const Tensor real = tensor.quantization->real;
    tensor = {tensor.name, real.dtype, real.shape, real.data};
  }
  return checkpoint;
}

}  // namespace anyweights
