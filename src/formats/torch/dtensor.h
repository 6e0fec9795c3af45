// A pickled DTensor: one process's share of a tensor, and where that lies in the whole.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "anyweights/checkpoint.h"
#include "core/arena.h"
#include "views/assembled.h"

namespace anyweights::torch {

bool is_dtensor(const Value& node);

struct DTensor {
  /// How one dimension of the mesh cuts the tensor.
  struct Cut {
    std::size_t mesh_axis = 0;
    std::size_t axis = 0;
    /// A strided shard is a plain one of each of so many parts, which a later cut shares out.
    std::uint64_t parts = 1;

    bool operator==(const Cut&) const = default;
  };

  Shape shape;  ///< Of the whole.
  Tensor local;
  std::vector<Cut> cuts{};  ///< In the order in which they apply.
  /// In the mesh. Nothing if the process is not in it.
  std::optional<Shape> place{};
  /// These two are recorded only by some versions of torch.
  std::optional<std::uint64_t> rank{};
  std::uint64_t least_ranks = 0;
};

/// For a node that `is_dtensor`. Throws if it is no share of the values, as a partial sum is not.
DTensor dtensor_in(const Value& node, const std::string& file);

/// The boxes of the whole that `share` holds, in a mesh of that shape. It has a place there.
/// Throws if its local tensor has another shape than those make up.
std::vector<Tile> tiles_of(const DTensor& share, const Shape& mesh, const std::string& file);

}  // namespace anyweights::torch
