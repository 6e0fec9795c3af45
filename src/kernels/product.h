// A thin matrix product, as adapters need it: many rows and columns, and a small rank.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/isa.h"

namespace anyweights::kernels {

/// The right factor of a product, in panels of a few columns that each stay in the first cache.
class Panels {
 public:
  /// `matrix` is row-major, and has `rank` rows.
  Panels(std::span<const float> matrix, std::size_t rank);

  /// Adds the product of the rows of `left` and this to `out`, whose F32 rows need no alignment.
  /// Each element is summed by itself and in order, so every CPU and every split gives the same.
  void add_product(std::span<const float> left, std::byte* out, Isa isa = best_isa()) const;

 private:
  std::size_t rank_;
  std::size_t columns_;
  std::vector<float> values_;
  std::size_t start_ = 0;  // Of the first panel, which lies on a line of the cache.
};

}  // namespace anyweights::kernels
