// What is done to a tensor on its way into GGUF. Each change is lazy, and knows how to undo itself.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights::llm {

struct Change {
  /// For a product of two matrices, such as a LoRA: the factor that can take the change in its
  /// place.
  enum class Factor : std::uint8_t { left, right, both_transposed, neither };
  using Step = std::function<Tensor(const Tensor&)>;

  Factor factor;
  /// Both throw if the tensor has no fitting shape. Block types are decoded only if they must be.
  Step apply;
  Step undo;
};

using Changes = std::vector<Change>;

Tensor apply_all(const Changes& changes, Tensor tensor);
Tensor undo_all(const Changes& changes, Tensor tensor);

/// Sees the rows as [any, first, second, inner], and swaps the two in the middle.
Change rows_swapped(std::uint64_t first, std::uint64_t second, std::uint64_t inner = 1);
Change columns_swapped(std::uint64_t first, std::uint64_t second, std::uint64_t inner);

/// Within each head, the two halves of the rows come to alternate.
inline Change interleaved(std::uint64_t head) { return rows_swapped(2, head / 2); }

/// The rows come in groups, with a run of each of these `lengths`. The runs of a kind are gathered.
Change rows_gathered(const Shape& lengths);

/// Each run of so many rows has changes of its own.
Change by_rows(const std::vector<std::pair<std::uint64_t, Changes>>& runs);

/// Of the last two dimensions.
Change transposed();
Change permuted(const std::vector<std::size_t>& axes);
Change reshaped(const Shape& from, const Shape& to);

/// These give F32, and the way back may differ in the last bit.
Change plus_one();
Change negative_exp();
Change scaled(double factor);

/// Rows that are dropped come back as zeros.
Change first_rows_dropped(std::uint64_t count);
Change zero_rows_added(std::uint64_t count);

/// One row, as a vector. It has no way back.
Change row_taken(std::uint64_t index);

/// Dimension `axis` holds groups, each with a run of each of the `lengths`. Gives the runs by kind.
std::vector<Tensor> split(const Tensor& tensor, std::size_t axis, const Shape& lengths);
Tensor unsplit(std::vector<Tensor> parts, std::size_t axis, const Shape& lengths);

/// Throws unless `parts` have one shape.
Tensor stacked(std::span<const Tensor> parts);

/// One index of the first dimension, which has been checked.
Tensor unstacked(const Tensor& stack, std::uint64_t index);

/// Throws if the shape is too large.
Tensor zeros(const Shape& shape, DType dtype);

}  // namespace anyweights::llm
