// What the changes of the table do to a tensor, and the shapes that they must lead to.
#pragma once

#include <span>
#include <string_view>

#include "anyweights/checkpoint.h"
#include "llm/config.h"

namespace anyweights::llm {

enum class Direction : std::uint8_t { to_gguf, to_hub };

/// That of the weight in GGUF. A table that may have any number of rows gets `tokens`.
Shape expected_shape(const TensorRule& rule, const Config& config, std::uint64_t tokens);

/// `Change::interleave`, for any tensor with the rows of the queries or the keys.
BytesPtr interleaved(const Tensor& tensor, const Config& config, Direction direction);

/// Applies or undoes the change of `rule`, other than stacking. Throws unless the tensor is
/// floating, and has the shape that `config` implies.
Tensor rearranged(Tensor tensor, const TensorRule& rule, bool is_bias, const Config& config,
                  Direction direction);

/// Throws unless `parts` have one shape.
Tensor stacked(std::span<const Tensor> parts);

/// One index of the first dimension, which has been checked.
Tensor unstacked(const Tensor& stack, std::uint64_t index);

}  // namespace anyweights::llm
