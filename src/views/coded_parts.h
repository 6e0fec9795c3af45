// Encodes a weight for a quantization scheme. Its codes and scales are separate tensors that come
// from one pass, so reading one caches the others, within a memory budget.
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
  /// With 0 columns, a block is a whole row. For groups of 16 to 128 weights within a row, the best
  /// scale is searched for. Other blocks are scaled by their largest magnitude.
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

/// NVFP4's global scale: one F32 that divides the FP8 scales of all `weights`. Reading it reads all
/// of them.
BytesPtr shared_divisor(std::span<const Tensor> weights);

/// `weight` is a floating matrix whose rows are whole blocks. `importance` is empty, or has
/// a factor in (0, 1] for each column. Reading throws on a value that is not finite, and on one
/// that no scale of the type can reach.
CodedParts coded_parts(const Tensor& weight, const Encoding& encoding,
                       std::vector<float> importance = {}, BytesPtr divisor = nullptr);

}  // namespace anyweights
