// The entry of a codebook that is nearest to a run of weights, exactly, for any weights of errors.
//
// ggml rounds, and scans a list of neighbours that was made for equal weights. This looks at every
// entry, for many runs at once. The error of an entry is that of its first half plus that of its
// second, and there are at most 81 of each. So an entry costs one minimum, and those that share
// their second halves share those minimums too. An error is an integer that has the levels in its
// low bits, so the least one is also the answer.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/codebooks.h"
#include "kernels/search.h"

namespace anyweights::kernels {

using LaneWords = std::array<std::uint32_t, kLanes>;

class EntryFinder {
 public:
  explicit EntryFinder(const Codebook& book);

  /// `values` and `weights` have a row for each weight of a run. Values are in the units of the
  /// levels. A weight of 1 gives an error of 1 at a distance of 1, and errors are whole numbers of
  /// up to 13 bits. Gives the entries as `Codebook::entries` has them.
  void find(const Lanes* values, const Lanes* weights, LaneWords& entries, Isa isa) const;

  /// The place of an entry in the codebook.
  unsigned index_of(std::uint32_t entry) const { return indices_[entry]; }

  /// The least of `count` rows of a table, which starts with the second halves.
  struct Step {
    std::uint8_t first_half;
    std::uint8_t count;
  };

  struct Program {
    const Codebook* book;
    std::vector<std::uint8_t> second_halves{};
    std::vector<Step> shared{};  ///< Each adds a row to the table.
    std::vector<Step> firsts{};
    std::vector<std::uint16_t> rows{};  ///< What the steps read, in their order.
  };

 private:
  Program program_;
  std::vector<std::uint16_t> indices_;
};

}  // namespace anyweights::kernels
