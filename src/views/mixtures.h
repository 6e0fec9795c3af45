// One tensor of a merge. All bytes here are F32, and of one size.
#pragma once

#include <cstdint>
#include <vector>

#include "anyweights/bytes.h"

namespace anyweights {

BytesPtr weighted_sum(const std::vector<BytesPtr>& sources, const std::vector<double>& weights);

/// The point at `t` of the arc from `a` to `b`, or of the line if they are nearly parallel.
BytesPtr slerp(const BytesPtr& a, const BytesPtr& b, double t);

/// A model, of which only what differs from its base counts.
struct TaskVector {
  BytesPtr model;
  double weight = 1;
  /// The share of the differences that is kept.
  double density = 1;
  /// The random seed: for DARE's drops, and for TIES among equal magnitudes at the threshold.
  std::uint64_t key = 0;
};

struct TaskRules {
  bool drops_by_lot = false;  ///< DARE. Otherwise the largest are kept.
  bool rescales = false;      ///< Scale what is kept to the L1 norm of all differences.
  bool elects = false;        ///< TIES: keep those with the sign of the weighted sum.
  bool normalizes = false;    ///< Divide by the sum of the weights that contribute.
  double scale = 1;
};

BytesPtr with_task_vectors(const BytesPtr& base, const std::vector<TaskVector>& vectors,
                           const TaskRules& rules);

}  // namespace anyweights
