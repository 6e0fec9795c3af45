#pragma once

#include <string_view>
#include <vector>

#include "core/arena.h"

namespace anyweights::torch {

/// A sparse tensor, dense. `layout` is "torch.sparse_coo" or one of the four compressed layouts.
/// `indices` holds the coordinates for the first, and the compressed and plain indices for the
/// rest.
Tensor densify(std::string_view layout, const std::vector<Tensor>& indices, const Tensor& values,
               const Shape& shape, const Arena& arena);

}  // namespace anyweights::torch
