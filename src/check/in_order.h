#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "io/pump.h"

namespace anyweights {

/// Adds the parts of one job to a total in the order of their pieces, whichever thread finishes
/// first, so that floating sums never vary. Not thread-safe.
template <class Total, class Part = Total>
class InOrder {
 public:
  InOrder() = default;
  explicit InOrder(Total start) : total_(std::move(start)) {}

  void add(const Piece& piece, Part part) {
    early_.emplace(piece.offset, std::pair(piece.size, std::move(part)));
    while (!early_.empty() && early_.begin()->first == reached_) {
      reached_ += early_.begin()->second.first;
      total_ += early_.begin()->second.second;
      early_.erase(early_.begin());
    }
  }

  /// How much of the job the total covers.
  std::uint64_t reached() const { return reached_; }
  const Total& total() const { return total_; }

 private:
  Total total_;
  std::uint64_t reached_ = 0;
  std::map<std::uint64_t, std::pair<std::size_t, Part>> early_;
};

}  // namespace anyweights
