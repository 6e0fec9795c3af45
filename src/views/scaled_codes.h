// What all quantization schemes come down to: rows of small codes, and a scale for each block.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "anyweights/checkpoint.h"

namespace anyweights {

/// The weights of a matrix that share a scale. Blocks at the edges may be cut short.
struct Block {
  std::uint64_t rows = 1;
  std::uint64_t columns = 1;

  bool operator==(const Block&) const = default;
};

/// real = (level - zero) * scale + bias, worked out in F32.
struct ScaledCodes {
  /// Of the real numbers: a row, a matrix, or a stack of those.
  Shape shape;
  /// Each row is a little-endian stream of bits, which may be padded to a word.
  BytesPtr codes;
  /// What the levels are: U8 for the unsigned integers of any width, I8, F4, or a type of FP8.
  DType type = DType::U8;
  unsigned bits = 8;
  Block block{};
  /// A float for each block, in row-major order. Without it, all are 1.
  std::optional<Tensor> scales{};

  /// F32, as many as the scales. Where null, all are `zero` and `bias`.
  BytesPtr zeros{};
  BytesPtr biases{};
  float zero = 0;
  float bias = -0.0F;  ///< This leaves the sign of a zero alone.

  /// F32 for each code, in the place of `type`.
  BytesPtr levels{};
  /// Whether the first of two 4-bit codes is in the high bits of their byte.
  bool high_first = false;
  /// I32 for each column: the block that it belongs to, if they are not in order.
  BytesPtr groups{};
  /// A float that multiplies or divides the scales, for all or for each matrix.
  std::optional<Tensor> factor{};
  bool divides = false;

  std::uint64_t columns() const { return shape.back(); }
  std::uint64_t rows() const { return shape.size() < 2 ? 1 : shape[shape.size() - 2]; }

  /// Whether the weight is not empty and all sizes agree with `shape`. The functions below require
  /// it.
  bool is_whole() const;

  /// Whether no row is padded.
  bool is_dense() const;
};

/// The real numbers, rounded once to a floating type.
BytesPtr real_values(const ScaledCodes& weight, DType dtype = DType::F32);

/// A scale for each run of `columns` weights, which must divide the blocks and the rows. The factor
/// is left out.
BytesPtr scales_by_run(const ScaledCodes& weight, std::uint64_t columns, DType dtype);

/// F32 `floats` in as many equal parts as `factors` has elements, each multiplied or divided by
/// one.
BytesPtr rescaled(const BytesPtr& floats, const Tensor& factors, bool divides = false);

/// Repacks 4-bit codes that are packed across rows into rows of nibbles. Each row of `words` has an
/// even number of `columns`. It gives one row of codes for each of `shifts`, from the 4 bits at
/// that position in each word. Words have 1 or 4 bytes.
BytesPtr rows_of_nibbles(const BytesPtr& words, std::uint64_t columns,
                         std::span<const unsigned> shifts);

}  // namespace anyweights
