// F32 values that are worked out from those at the same places of other tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights {

using FloatRuns = std::span<const std::span<const float>>;

/// `first` is the index of the first element of each run.
using Combine = std::function<void(std::uint64_t first, FloatRuns sources, std::span<float> out)>;

/// All `floats` have the same size. `further` is any other source that `combine` reads, whose
/// checksum and absence the result then shares.
BytesPtr combined(std::vector<BytesPtr> floats, Combine combine, const BytesPtr& further = {});

/// Reads `count` elements of each of `floats` from `first`, a few at a time.
void for_each_run(std::span<const BytesPtr> floats, std::uint64_t first, std::uint64_t count,
                  const std::function<void(std::uint64_t first, FloatRuns runs)>& take);

/// All of some F32 bytes.
std::vector<float> all_floats(const Bytes& floats);

/// The numbers that a floating or quantized tensor stands for, as F32. Throws for any other, and
/// for F64.
Tensor real_floats(const Tensor& tensor);

/// An F32 tensor in a floating type. Reading it throws on a value that the type cannot hold.
Tensor rounded(Tensor floats, DType dtype);

}  // namespace anyweights
