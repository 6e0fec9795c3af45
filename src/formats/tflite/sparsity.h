#pragma once

#include "anyweights/checkpoint.h"
#include "codecs/flatbuffer.h"

namespace anyweights::tflite {

/// The dense data of `stored`, a tensor whose `data` is only the values that `sparsity` places.
BytesPtr densify(const Tensor& stored, const flatbuffer::Table& sparsity);

}  // namespace anyweights::tflite
