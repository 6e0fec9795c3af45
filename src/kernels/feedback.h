// Feeding the errors of rounding forward, so that later weights of a row make up for earlier ones.
//
// A row's error costs e H e, where H is the covariance of the inputs. That is a sum of squares, one
// for each column, of its error plus shares of the errors before it, as in GPTQ. Only the
// covariance within each span of 256 columns is used, which bounds time and memory.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/search.h"

namespace anyweights::kernels {

constexpr std::size_t kSpan = 256;
/// The weights that a codebook rounds together.
constexpr std::size_t kRun = 8;

/// The numbers below the diagonal of a square of this size.
constexpr std::size_t triangle(std::size_t size) { return size * (size - 1) / 2; }

/// For one span of columns, whose number is a multiple of 32.
struct Feedback {
  /// `correlations` are those below the diagonal, row by row. Empty if no inputs can have them.
  static std::optional<Feedback> of(std::span<const float> variances,
                                    std::span<const float> correlations, Isa isa = best_isa());

  /// The column of each step. Those of more variance come first, when many are left to make up for
  /// them. Each aligned run of 8, 16 or 32 stays together.
  std::vector<std::uint8_t> order;
  /// For each step, what it adds of the residual of each step before it.
  std::vector<float> shares;
  /// For each column, the cost of a residual of 1.
  std::vector<float> importance;
  /// The same, if the rest of its run cannot make up for it.
  std::vector<float> importance_in_run;

  const float* shares_of(std::size_t step) const { return shares.data() + triangle(step); }
};

/// `kLanes` rows of one span, transposed so that each has a lane to itself.
struct alignas(64) Strip {
  using Columns = std::array<Lanes, kSpan>;

  /// Adds to the targets of `count` steps from `first` their shares of all earlier residuals.
  void catch_up(const Feedback& feedback, std::size_t first, std::size_t count, Isa isa);

  Columns targets;     ///< By column: the weights, and later what they should be rounded as.
  Columns residuals;   ///< By step: the target less what it was rounded to.
  Columns importance;  ///< By column, for the codebook types.
  Columns roots;       ///< The square roots of that.
};

/// Where the blocks of a strip's rows go.
struct StripOutput {
  std::byte* first;
  std::size_t stride;
  std::size_t rows;
};

/// Adds to `sum` each of `count` rows times its share.
void add_shares(Lanes& sum, const float* shares, const Lanes* rows, std::size_t count, Isa isa);

}  // namespace anyweights::kernels
