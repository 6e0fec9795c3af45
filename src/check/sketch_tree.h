#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/compare.h"

namespace anyweights {

/// A k-d tree, searched nearest cell first and only so far. In 32 dimensions an exact search would
/// visit nearly every sketch, while one that is much nearer than the rest turns up at once.
class SketchTree {
 public:
  /// `members` are indices into `sketches`, which must outlive this.
  SketchTree(std::span<const kernels::Sketch> sketches, std::vector<std::size_t> members);

  /// Up to about `count` members that lie near `sketch`, or all if there are no more.
  std::vector<std::size_t> near(const kernels::Sketch& sketch, std::size_t count) const;

 private:
  struct Cut {
    std::size_t axis = 0;
    double value = 0;
  };

  void split(std::size_t begin, std::size_t end);

  std::span<const kernels::Sketch> sketches_;
  std::vector<std::size_t> members_;  // A cell is a range of these, cut at its middle.
  std::vector<Cut> cuts_;             // By that middle.
};

}  // namespace anyweights
