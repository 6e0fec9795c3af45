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
  /// If the tensor is a product of two matrices, as a LoRA is: which factor can be changed instead,
  /// with the same result.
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

/// llama.cpp's permutation for RoPE: within each head, interleaves the two halves of the rows.
inline Change interleaved(std::uint64_t head) { return rows_swapped(2, head / 2); }

/// The rows come in groups, each with one run of each of these `lengths`. Puts the first runs of
/// all groups together, then the second runs, and so on.
Change rows_gathered(const Shape& lengths);

/// Cuts the rows into runs of the given lengths, and applies each run's own changes to it.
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

/// Dimension `axis` holds groups, each with one run of each of the `lengths`. Result i has run i of
/// every group. `unsplit` is the inverse.
std::vector<Tensor> split(const Tensor& tensor, std::size_t axis, const Shape& lengths);
Tensor unsplit(std::vector<Tensor> parts, std::size_t axis, const Shape& lengths);

/// Throws unless `parts` have one shape.
Tensor stacked(std::span<const Tensor> parts);

/// One index of the first dimension, which has been checked.
Tensor unstacked(const Tensor& stack, std::uint64_t index);

/// Throws if the shape is too large.
Tensor zeros(const Shape& shape, DType dtype);

}  // namespace anyweights::llm
