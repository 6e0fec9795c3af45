#include "views/sparse.h"

#include <algorithm>
#include <mutex>

#include "io/cursor.h"
#include "kernels/elementwise.h"
#include "views/block_view.h"

namespace anyweights {
namespace {

constexpr std::uint64_t kBatch = 8192;

class Densified final : public BlockView {
 public:
  Densified(SparseRuns runs, std::uint64_t size)
      : BlockView(runs.values, size, info(runs.dtype).block_bytes),
        count_(runs.run_bytes == 0 ? 0 : runs.values->size() / runs.run_bytes),
        runs_(std::move(runs)) {}

  void verify() const override {
    for (const BytesPtr& indices : runs_.indices) indices->verify();
    source().verify();
  }

  Traits traits() const override {
    Traits traits = source().traits();
    traits.scattered = true;
    return traits;
  }

 private:
  std::vector<std::uint64_t> places_of(std::uint64_t batch) const {
    std::vector<std::uint64_t> places(std::min(kBatch, count_ - (batch * kBatch)));
    runs_.locate(batch * kBatch, places);
    return places;
  }

  const std::vector<std::ranges::minmax_result<std::uint64_t>>& batch_ranges() const {
    const std::scoped_lock lock(mutex_);
    while (ranges_.size() * kBatch < count_) {
      ranges_.push_back(std::ranges::minmax(places_of(ranges_.size())));
    }
    return ranges_;
  }

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    std::ranges::fill(out, std::byte{0});
    const std::uint64_t begin = first * block_bytes();
    const std::uint64_t end = begin + out.size();
    const std::uint64_t run = runs_.run_bytes;
    Cursor values({"a sparse tensor", runs_.values}, "its values");
    const auto& ranges = batch_ranges();
    for (std::uint64_t batch = 0; batch < ranges.size(); ++batch) {
      if ((ranges[batch].max + 1) * run <= begin || ranges[batch].min * run >= end) continue;
      std::uint64_t stored = batch * kBatch * run;
      for (const std::uint64_t place : places_of(batch)) {
        const std::uint64_t from = std::max(begin, place * run);
        const std::uint64_t to = std::min(end, (place + 1) * run);
        if (from < to) {
          values.seek(stored + from - (place * run));
          kernels::accumulate(runs_.dtype, out.subspan(from - begin, to - from),
                              reinterpret_cast<const std::byte*>(values.view(to - from).data()));
        }
        stored += run;
      }
    }
  }

  std::uint64_t count_;
  SparseRuns runs_;
  mutable std::mutex mutex_;
  mutable std::vector<std::ranges::minmax_result<std::uint64_t>> ranges_;
};

}  // namespace

BytesPtr densified(SparseRuns runs, std::uint64_t size) {
  return std::make_shared<Densified>(std::move(runs), size);
}

}  // namespace anyweights
