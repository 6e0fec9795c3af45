// Tensors as the commands show them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights::cli {

/// A table with one row for all tensors that differ only in the numbers in their names, as in
/// "layers.{0..79}.mlp.weight".
void print_folded(std::span<const Tensor> tensors);

/// A table with a row for each tensor. `hashes` may be empty.
void print_each(std::span<const Tensor> tensors, std::span<const std::string> hashes = {});

/// Says how to get the weights alone out of a checkpoint that holds more.
void hint_at_root(const std::optional<std::string>& weights_root);

}  // namespace anyweights::cli
