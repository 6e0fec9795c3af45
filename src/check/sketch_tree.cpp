#include "check/sketch_tree.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <queue>
#include <tuple>
#include <utility>

namespace anyweights {
namespace {

constexpr std::size_t kLargestCell = 16;

// No cell is searched that lies this many times as far as the nearest member, both squared.
constexpr double kWidestDetour = 2;

double squared_distance(const kernels::Sketch& a, const kernels::Sketch& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

bool has_only_finite(const kernels::Sketch& sketch) {
  return std::ranges::all_of(sketch, [](double value) { return std::isfinite(value); });
}

}  // namespace

SketchTree::SketchTree(std::span<const kernels::Sketch> sketches, std::vector<std::size_t> members)
    : sketches_(sketches), members_(std::move(members)), cuts_(members_.size()) {
  std::erase_if(members_, [&](std::size_t i) { return !has_only_finite(sketches[i]); });
  split(0, members_.size());
}

void SketchTree::split(std::size_t begin, std::size_t end) {
  if (end - begin <= kLargestCell) return;
  const std::span<std::size_t> cell = std::span(members_).subspan(begin, end - begin);
  kernels::Sketch lowest = sketches_[cell.front()];
  kernels::Sketch highest = lowest;
  for (const std::size_t member : cell) {
    for (std::size_t axis = 0; axis < lowest.size(); ++axis) {
      lowest[axis] = std::min(lowest[axis], sketches_[member][axis]);
      highest[axis] = std::max(highest[axis], sketches_[member][axis]);
    }
  }
  std::size_t widest = 0;
  for (std::size_t axis = 1; axis < lowest.size(); ++axis) {
    if (highest[axis] - lowest[axis] > highest[widest] - lowest[widest]) widest = axis;
  }
  std::ranges::nth_element(cell, cell.begin() + (std::ssize(cell) / 2), {},
                           [&](std::size_t member) { return sketches_[member][widest]; });
  const std::size_t middle = std::midpoint(begin, end);
  cuts_[middle] = {widest, sketches_[members_[middle]][widest]};
  split(begin, middle);
  split(middle, end);
}

std::vector<std::size_t> SketchTree::near(const kernels::Sketch& sketch, std::size_t count) const {
  using Cell = std::tuple<double, std::size_t, std::size_t>;  // How far it lies, and its range.
  std::priority_queue<Cell, std::vector<Cell>, std::greater<>> cells;
  if (has_only_finite(sketch)) cells.emplace(0, 0, members_.size());
  std::vector<std::size_t> found;
  double nearest = HUGE_VAL;
  while (!cells.empty() && found.size() < count) {
    auto [apart, begin, end] = cells.top();
    if (members_.size() > count && apart > kWidestDetour * nearest) break;
    cells.pop();
    while (end - begin > kLargestCell) {
      const std::size_t middle = std::midpoint(begin, end);
      const double above = sketch[cuts_[middle].axis] - cuts_[middle].value;
      if (above < 0) {
        cells.emplace(apart + (above * above), middle, std::exchange(end, middle));
      } else {
        cells.emplace(apart + (above * above), std::exchange(begin, middle), middle);
      }
    }
    for (; begin < end; ++begin) {
      found.push_back(members_[begin]);
      nearest = std::min(nearest, squared_distance(sketch, sketches_[found.back()]));
    }
  }
  return found;
}

}  // namespace anyweights
