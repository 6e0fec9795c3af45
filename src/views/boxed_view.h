#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "views/affine.h"
#include "views/block_view.h"

namespace anyweights {

/// A view that decodes each element of a tensor with the parameters of the box that it lies in.
class BoxedView : public BlockView {
 protected:
  /// Elements of one row, and the box that the row starts in.
  struct Run {
    std::uint64_t column;
    std::uint64_t count;
    std::uint64_t first_box;
  };

  BoxedView(const Tensor& values, Shape block, std::size_t decoded_bytes)
      : BlockView(values.data, element_count(values.shape).value_or(0) * decoded_bytes,
                  decoded_bytes),
        shape_(values.shape),
        block_(std::move(block)) {
    if (block_.empty()) shape_ = block_ = {1};
    boxes_ = count_blocks(shape_, block_);
  }

  std::vector<Run> runs_of(std::uint64_t first, std::size_t count) const {
    std::vector<Run> runs;
    for (std::size_t done = 0; done < count; done += runs.back().count) {
      runs.push_back(run_at(first + done, count - done));
    }
    return runs;
  }

  std::uint64_t box_of(const Run& run, std::uint64_t element) const {
    return run.first_box + ((run.column + element) / block_.back());
  }

  /// Calls `visit(box, begin, end)` for each stretch of the elements that lies in one box.
  template <class Visit>
  void for_each_stretch(const std::vector<Run>& runs, const Visit& visit) const {
    const std::uint64_t width = block_.back();
    std::size_t at = 0;
    for (const Run& run : runs) {
      const std::size_t end = at + run.count;
      std::uint64_t left_in_box = width - (run.column % width);
      for (std::uint64_t box = box_of(run, 0); at < end; ++box, left_in_box = width) {
        const std::size_t next = at + std::min<std::uint64_t>(left_in_box, end - at);
        visit(box, std::exchange(at, next), next);
      }
    }
  }

 private:
  /// `fetch_blocks`, for few enough elements to stay in the cache.
  virtual void fetch_step(std::uint64_t first, std::span<std::byte> out) const = 0;

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const final {
    constexpr std::size_t kStepElements = 16 << 10;
    for (; !out.empty(); first += kStepElements) {
      const std::size_t size = std::min(kStepElements * block_bytes(), out.size());
      fetch_step(first, out.first(size));
      out = out.subspan(size);
    }
  }

  Run run_at(std::uint64_t element, std::uint64_t most) const {
    Run run{element % shape_.back(), 0, 0};
    run.count = std::min(most, shape_.back() - run.column);
    std::uint64_t rest = element / shape_.back();
    std::uint64_t stride = boxes_.back();
    for (std::size_t axis = shape_.size() - 1; axis-- > 0; stride *= boxes_[axis]) {
      run.first_box += rest % shape_[axis] / block_[axis] * stride;
      rest /= shape_[axis];
    }
    return run;
  }

  Shape shape_;
  Shape block_;
  Shape boxes_;
};

}  // namespace anyweights
