// The experts of a layer have three layouts: one by one, as most files have them; stacked, as
// transformers has them in memory; and in the switches of MLX, which are stacks under other names.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyweights/checkpoint.h"
#include "schemes/settings.h"

namespace anyweights::schemes {

/// Splits the stacks of shape [experts, outputs, inputs] into one tensor for each expert. Other
/// stacks stay as they are.
std::vector<Tensor> experts_one_by_one(std::vector<Tensor> tensors, const Settings& settings);

/// The name that one expert's tensor or module has in a switch, and which expert it is.
std::optional<std::pair<std::string, std::uint64_t>> place_in_switch(const std::string& name);

/// Throws unless the experts of each layer are alike, and all there.
std::vector<Tensor> into_switches(std::vector<Tensor> tensors);
std::vector<Tensor> out_of_switches(std::vector<Tensor> tensors);

}  // namespace anyweights::schemes
