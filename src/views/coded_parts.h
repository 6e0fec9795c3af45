// A weight on its way into a quantization scheme. Its codes and its scales are different tensors,
// but come from one pass: what a read of one works out for the others is kept for them, up to a
// budget.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "anyweights/checkpoint.h"
#include "kernels/rounding.h"
#include "views/scaled_codes.h"

namespace anyweights {

struct Encoding {
  kernels::Codes codes;
  unsigned bits;
  /// With 0 columns, a block is a whole row. One of 16 to 128 weights in a row gets a search.
  Block block;
  /// Of scales and biases. UNKNOWN stands for the type that the model computes in.
  DType scale_type = DType::UNKNOWN;

  bool operator==(const Encoding&) const = default;
};

/// As in `ScaledCodes`, with dense rows. NF4 has its high bits first.
struct CodedParts {
  BytesPtr codes;
  DType scale_type;
  BytesPtr scales;
  BytesPtr biases{};
  BytesPtr divisor{};  ///< One F32, if the scales are FP8.
};

/// The one F32 that the FP8 scales of all of `weights` are divided by. Reading it reads them.
BytesPtr shared_divisor(std::span<const Tensor> weights);

/// `weight` is a floating matrix whose rows are whole blocks. `importance` is empty, or has
/// a factor in (0, 1] for each column. Reading throws on a value that is not finite, and on one
/// that no scale of the type can reach.
CodedParts coded_parts(const Tensor& weight, const Encoding& encoding,
                       std::vector<float> importance = {}, BytesPtr divisor = nullptr);

}  // namespace anyweights
