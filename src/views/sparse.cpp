#include "views/sparse.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/errors.h"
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
        runs_(std::move(runs)) {
    for (const BytesPtr& indices : runs_.indices) add_source(indices);
  }

  Traits traits() const override {
    Traits traits = View::traits();
    traits.scattered = true;
    return traits;
  }

 private:
  std::vector<std::uint64_t> places_in(std::uint64_t batch) const {
    std::vector<std::uint64_t> places(std::min(kBatch, count_ - (batch * kBatch)));
    runs_.locate(batch * kBatch, places);
    return places;
  }

  const std::vector<std::ranges::minmax_result<std::uint64_t>>& batch_ranges() const {
    const std::scoped_lock lock(mutex_);
    while (ranges_.size() * kBatch < count_) {
      ranges_.push_back(std::ranges::minmax(places_in(ranges_.size())));
    }
    return ranges_;
  }

  void put(std::string_view values, std::span<std::byte> out) const {
    if (runs_.summed) {
      kernels::accumulate(runs_.dtype, out, reinterpret_cast<const std::byte*>(values.data()));
    } else {
      std::memcpy(out.data(), values.data(), out.size());
    }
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
      for (const std::uint64_t place : places_in(batch)) {
        const std::uint64_t from = std::max(begin, place * run);
        const std::uint64_t to = std::min(end, (place + 1) * run);
        if (from < to) {
          values.seek(stored + from - (place * run));
          put(values.view(to - from), out.subspan(from - begin, to - from));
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

class MaskedView : public BlockView {
 public:
  MaskedView(BytesPtr values, std::size_t width, BytesPtr mask)
      : BlockView(std::move(values), mask->size() * width, width), mask_(std::move(mask)) {
    add_source(mask_);
  }

 protected:
  const Bytes& mask() const { return *mask_; }

 private:
  BytesPtr mask_;
};

class Spread final : public MaskedView {
 public:
  Spread(Source values, std::size_t width, BytesPtr mask)
      : MaskedView(std::move(values.bytes), width, std::move(mask)),
        file_(std::move(values.name)) {}

 private:
  static std::uint64_t count_set(std::string_view mask) {
    return mask.size() - static_cast<std::size_t>(std::ranges::count(mask, '\0'));
  }

  // How many values come before each batch of the mask, and then how many there are.
  const std::vector<std::uint64_t>& starts() const {
    const std::scoped_lock lock(mutex_);
    while ((starts_.size() - 1) * kBatch < mask().size()) {
      starts_.push_back(starts_.back() +
                        count_set(read_string(mask(), (starts_.size() - 1) * kBatch, kBatch)));
    }
    if (starts_.back() * block_bytes() != source().size()) {
      throw damaged(file_, "a sparse tensor's mask does not match the number of its values");
    }
    return starts_;
  }

  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::size_t width = block_bytes();
    const std::uint64_t lead = first % kBatch;
    const std::string flags = read_string(mask(), first - lead, lead + (out.size() / width));
    const std::string_view own = std::string_view(flags).substr(lead);
    const std::uint64_t start = starts()[first / kBatch] + count_set({flags.data(), lead});
    std::vector<std::byte> values(count_set(own) * width);
    source().read(start * width, values);
    std::ranges::fill(out, std::byte{0});
    for (std::size_t at = 0, next = 0; at < own.size(); ++at) {
      if (own[at] != 0) std::memcpy(&out[at * width], &values[width * next++], width);
    }
  }

  std::string file_;
  mutable std::mutex mutex_;
  mutable std::vector<std::uint64_t> starts_ = {0};
};

class Masked final : public MaskedView {
 public:
  using MaskedView::MaskedView;

 private:
  void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const override {
    const std::size_t width = block_bytes();
    source().read(first * width, out);
    const std::string flags = read_string(mask(), first, out.size() / width);
    for (std::size_t at = 0; at < flags.size(); ++at) {
      if (flags[at] == 0) std::memset(&out[at * width], 0, width);
    }
  }
};

}  // namespace

BytesPtr spread_by_mask(Source values, std::size_t width, BytesPtr mask) {
  return std::make_shared<Spread>(std::move(values), width, std::move(mask));
}

BytesPtr masked(BytesPtr values, std::size_t width, BytesPtr mask) {
  return std::make_shared<Masked>(std::move(values), width, std::move(mask));
}

BytesPtr densified(SparseRuns runs, std::uint64_t size) {
  return std::make_shared<Densified>(std::move(runs), size);
}

}  // namespace anyweights
