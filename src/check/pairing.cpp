#include "check/pairing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "check/numbers.h"
#include "check/sketch_tree.h"
#include "kernels/widen.h"
#include "views/strided.h"

namespace anyweights {
namespace {

using kernels::Sketch;
using Indices = std::vector<std::size_t>;

// Unrelated tensors lie about 1.4 apart, and a 4-bit quantization about 0.1.
constexpr double kFarthest = 0.5;
constexpr std::size_t kNeighbours = 512;
constexpr std::size_t kCandidates = 8;

bool can_sketch(const Tensor& tensor) {
  return tensor.data->absence() == nullptr && kernels::is_widenable(Numbers(tensor).dtype());
}

std::vector<Sketch> sketch_all(std::span<const Tensor> tensors, const Execution& execution) {
  std::vector<Job> jobs(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!can_sketch(tensors[i])) continue;
    jobs[i] = {Numbers(tensors[i]).count(), tensors[i].data->traits(), sizeof(double)};
    jobs[i].traits.forward_only = true;  // The order of the additions must be fixed.
  }
  std::vector<Sketch> sketches(tensors.size());
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    const Numbers numbers(tensors[piece.job]);
    const auto values = numbers.read(piece, scratch.take(numbers.bytes_for(piece.size)));
    kernels::add_to_sketch(sketches[piece.job], values, piece.offset, piece.size);
  });
  return sketches;
}

// Relative to the larger of the two.
double distance(const Sketch& a, const Sketch& b) {
  double apart = 0;
  double a_squared = 0;
  double b_squared = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    apart += (a[i] - b[i]) * (a[i] - b[i]);
    a_squared += a[i] * a[i];
    b_squared += b[i] * b[i];
  }
  return apart == 0 ? 0 : std::sqrt(apart / std::max(a_squared, b_squared));
}

class ValuePairing {
 public:
  ValuePairing(std::span<const Tensor> a, std::span<const Tensor> b, const Execution& execution)
      : a_(a),
        b_(b.begin(), b.end()),
        execution_(execution),
        a_sketches_(sketch_all(a, execution)),
        b_sketches_(sketch_all(b, execution)),
        namesakes_(pair_by_name(a, b)),
        partners_(a.size()),
        taken_(b.size()) {
    for (std::size_t j = 0; j < b.size(); ++j) origins_.push_back({j});
  }

  Partners match() {
    pair_namesakes([&](std::size_t i, std::size_t j) {
      return a_[i].shape == b_[j].shape && a_sketches_[i] == b_sketches_[j];
    });
    for (const auto& [shape, sides] : unpaired_by_shape()) pair_equal(sides.first, sides.second);
    add_transposes();
    for (const auto& [shape, sides] : unpaired_by_shape()) pair_equal(sides.first, sides.second);
    // A search ends at a near partner, which another may take first.
    for (int round = 0; round < 2; ++round) {
      for (const auto& [shape, sides] : unpaired_by_shape())
        pair_nearest(sides.first, sides.second);
    }
    pair_namesakes([](std::size_t, std::size_t) { return true; });
    return std::move(partners_);
  }

 private:
  bool is_taken(std::size_t j) const { return taken_[origins_[j].index]; }

  void pair(std::size_t i, std::size_t j) {
    if (partners_[i] || is_taken(j)) return;
    partners_[i] = origins_[j];
    taken_[origins_[j].index] = true;
  }

  // Sketching a transpose takes another read, so only those that might find a partner are added.
  void add_transposes() {
    std::set<Shape> wanted;
    for (std::size_t i = 0; i < a_.size(); ++i) {
      const Shape& shape = a_[i].shape;
      if (!partners_[i] && shape.size() == 2) wanted.insert({shape[1], shape[0]});
    }
    const std::size_t stored = b_.size();
    for (std::size_t j = 0; j < stored; ++j) {
      if (is_taken(j) || !wanted.contains(b_[j].shape) || !can_sketch(b_[j]) ||
          info(b_[j].dtype).block_elements != 1) {
        continue;
      }
      b_.push_back(transpose(b_[j]));
      origins_.push_back({j, true});
    }
    const std::vector<Sketch> added = sketch_all(std::span(b_).subspan(stored), execution_);
    b_sketches_.insert(b_sketches_.end(), added.begin(), added.end());
  }

  template <class Condition>
  void pair_namesakes(const Condition& condition) {
    for (std::size_t i = 0; i < a_.size(); ++i) {
      if (const auto& j = namesakes_[i]; j && condition(i, j->index)) pair(i, j->index);
    }
  }

  std::map<Shape, std::pair<Indices, Indices>> unpaired_by_shape() const {
    std::map<Shape, std::pair<Indices, Indices>> groups;
    for (std::size_t i = 0; i < a_.size(); ++i) {
      if (!partners_[i] && can_sketch(a_[i])) groups[a_[i].shape].first.push_back(i);
    }
    for (std::size_t j = 0; j < b_.size(); ++j) {
      if (!is_taken(j) && can_sketch(b_[j])) groups[b_[j].shape].second.push_back(j);
    }
    return groups;
  }

  void pair_equal(const Indices& lefts, const Indices& rights) {
    std::multimap<Sketch, std::size_t> waiting;
    for (const std::size_t j : rights) waiting.emplace(b_sketches_[j], j);
    for (const std::size_t i : lefts) {
      auto found = waiting.lower_bound(a_sketches_[i]);
      while (!partners_[i] && found != waiting.end() && found->first == a_sketches_[i]) {
        pair(i, found->second);
        found = waiting.erase(found);
      }
    }
  }

  void pair_nearest(const Indices& lefts, const Indices& rights) {
    if (lefts.empty()) return;
    const SketchTree tree(b_sketches_, rights);
    std::vector<std::tuple<double, std::size_t, std::size_t>> candidates;
    for (const std::size_t i : lefts) {
      const std::size_t before = candidates.size();
      for (const std::size_t j : tree.near(a_sketches_[i], kNeighbours)) {
        const double apart = distance(a_sketches_[i], b_sketches_[j]);
        if (apart <= kFarthest) candidates.emplace_back(apart, i, j);
      }
      std::ranges::sort(std::span(candidates).subspan(before));
      candidates.resize(std::min(candidates.size(), before + kCandidates));
    }
    std::ranges::sort(candidates);
    for (const auto& [apart, i, j] : candidates) pair(i, j);
  }

  std::span<const Tensor> a_;
  std::vector<Tensor> b_;         // As stored, and then any transposes.
  std::vector<Partner> origins_;  // Of each of `b_`.
  const Execution& execution_;
  std::vector<Sketch> a_sketches_;
  std::vector<Sketch> b_sketches_;
  Partners namesakes_;
  Partners partners_;
  std::vector<bool> taken_;
};

}  // namespace

Tensor transpose(const Tensor& matrix) {
  const Shape shape = {matrix.shape[1], matrix.shape[0]};
  return {matrix.name, matrix.dtype, shape,
          strided(matrix.data, info(matrix.dtype).block_bytes, Layout::column_major(shape))};
}

Partners pair_by_name(std::span<const Tensor> a, std::span<const Tensor> b) {
  std::unordered_map<std::string_view, std::size_t> places;
  for (std::size_t j = 0; j < b.size(); ++j) places.emplace(b[j].name, j);
  Partners partners(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const auto found = places.find(a[i].name); found != places.end())
      partners[i] = Partner{found->second};
  }
  return partners;
}

Partners pair_by_value(std::span<const Tensor> a, std::span<const Tensor> b,
                       const Execution& execution) {
  return ValuePairing(a, b, execution).match();
}

}  // namespace anyweights
