// A near entry of a codebook whose runs have four weights, from a short list.
//
// A run is rounded to the levels, and that point has a list of entries. The best of those is nearly
// always the nearest of all, and takes a fraction of the time to find. Runs of eight weights have
// too many near entries for this.
#pragma once

#include "kernels/nearest_entry.h"

namespace anyweights::kernels {

class Shortlists {
 public:
  static constexpr unsigned kRunLength = 4;
  using List = std::array<std::uint16_t, 8>;

  /// Lists the entries that `exact` finds most often around each point.
  Shortlists(const Codebook& book, const EntryFinder& exact);

  /// As `EntryFinder::find`, but `roots` are the square roots of the weights, and add up to at most
  /// 1 in each run.
  void find(const Lanes* values, const Lanes* roots, LaneWords& entries, Isa isa) const;

 private:
  const Codebook* book_;
  std::vector<List> lists_;
};

}  // namespace anyweights::kernels
