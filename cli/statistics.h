// The statistics of tensors, as `inspect` shows them.
#pragma once

#include <optional>
#include <span>

#include "anyweights/check.h"

namespace anyweights::cli {

/// For each tensor, or else empty.
using AllStatistics = std::span<const std::optional<Statistics>>;

/// A table with a row for each tensor, and a warning if any value is not finite.
void print_statistics(std::span<const Tensor> tensors, AllStatistics all);

}  // namespace anyweights::cli
