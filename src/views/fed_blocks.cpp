#include "views/fed_blocks.h"

#include <algorithm>
#include <mutex>

#include "core/bytes.h"
#include "kernels/quantize.h"
#include "views/blocks.h"

namespace anyweights {
namespace {

class FedBlocks final : public View {
 public:
  FedBlocks(const Tensor& floats, DType dtype, FeedbackSource feedback)
      : View(floats.data, byte_count(dtype, floats.shape).value_or(0)),
        dtype_(dtype),
        columns_(floats.shape.back()),
        row_bytes_(byte_count(dtype, {columns_}).value_or(1)),
        make_spans_(std::move(feedback)) {}

  // A read of one row costs as much as one of `kernels::kLanes` rows, so this asks for large reads.
  Traits traits() const override {
    Traits traits = source().traits();
    traits.scattered = true;
    return traits;
  }

 private:
  using Spans = std::shared_ptr<const std::vector<kernels::Feedback>>;

  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    const Spans spans = spans_for(out.size());
    Scratch floats;
    Scratch blocks;
    while (!out.empty()) {
      const std::uint64_t lead = offset % row_bytes_;
      const std::uint64_t rows = std::min<std::uint64_t>(
          kernels::kLanes, (lead + out.size() + row_bytes_ - 1) / row_bytes_);
      const std::span<std::byte> in = floats.take(rows * columns_ * sizeof(float));
      source().read(offset / row_bytes_ * columns_ * sizeof(float), in);
      const std::span<std::byte> made = blocks.take(rows * row_bytes_);
      const std::span values(reinterpret_cast<const float*>(in.data()), rows * columns_);
      require_in_range(kernels::quantize_rows(dtype_, values, *spans, made.data()), dtype_);
      const std::size_t size = std::min<std::uint64_t>(out.size(), made.size() - lead);
      std::ranges::copy(made.subspan(lead, size), out.begin());
      offset += size;
      out = out.subspan(size);
    }
  }

  // The spans are cached until reads add up to the tensor's size, which usually ends a pass.
  Spans spans_for(std::uint64_t bytes) const {
    const std::scoped_lock lock(mutex_);
    if (!kept_) kept_ = std::make_shared<const std::vector<kernels::Feedback>>(make_spans_());
    asked_ += bytes;
    if (asked_ < size()) return kept_;
    asked_ = 0;
    return std::move(kept_);
  }

  DType dtype_;
  std::uint64_t columns_;
  std::uint64_t row_bytes_;
  FeedbackSource make_spans_;
  mutable std::mutex mutex_;
  mutable Spans kept_;
  mutable std::uint64_t asked_ = 0;
};

}  // namespace

Tensor encoded_with_feedback(const Tensor& tensor, DType dtype, FeedbackSource feedback) {
  return {tensor.name, dtype, tensor.shape,
          std::make_shared<FedBlocks>(as_floats(tensor), dtype, std::move(feedback))};
}

}  // namespace anyweights
