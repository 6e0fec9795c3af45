#include "views/restaged.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include "io/temporary.h"
#include "io/waiting.h"
#include "views/affine.h"
#include "views/assembled.h"

namespace anyweights {
namespace {

constexpr std::uint64_t kTileBytes = 4 << 20;

// The copy of one array. The threads that wait for it make it, a tile at a time.
class TiledCopy {
 public:
  TiledCopy(const Rearranged& array, std::shared_ptr<const TemporarySpace> space)
      : array_(array), space_(std::move(space)) {
    const Shape shape = array.dimensions();
    const Shape tile_shape = array.tile_shape(kTileBytes);
    const Shape counts = count_blocks(shape, tile_shape);
    std::vector<Tile> tiles;
    std::uint64_t offset = 0;
    for (std::uint64_t place = 0; offset < array.size(); ++place) {
      Tile tile{tile_shape, tile_shape, nullptr};
      std::uint64_t rest = place;
      for (std::size_t axis = shape.size(); axis-- > 0; rest /= counts[axis]) {
        tile.start[axis] *= rest % counts[axis];
        tile.shape[axis] = std::min(tile_shape[axis], shape[axis] - tile.start[axis]);
      }
      const std::uint64_t size = element_count(tile.shape).value_or(0) * array.block_bytes();
      tile.data = subrange(space_, offset, size);
      pending_.push_back({tile, std::exchange(offset, offset + size)});
      tiles.push_back(std::move(tile));
    }
    std::ranges::stable_sort(pending_, {},
                             [&](const Task& task) { return array.place_of(task.tile.start); });
    whole_ = assembled(std::move(tiles), shape);
  }

  const Bytes& finished() {
    constexpr auto kNap = std::chrono::milliseconds(20);
    // Each worker holds a tile. A remote file has its read-ahead in memory as well.
    const Bytes::Traits traits = array_.traits();
    const unsigned most_workers = traits.forward_only ? 1 : traits.remote ? 4 : 6;
    std::unique_lock lock(mutex_);
    while (!pending_.empty() || workers_ > 0) {
      if (!pending_.empty() && workers_ < most_workers) {
        work(lock);
        continue;
      }
      worker_left_.wait_for(lock, kNap);
      lock.unlock();
      StopCheck::run_all();
      lock.lock();
    }
    return *whole_;
  }

 private:
  struct Task {
    Tile tile;
    std::uint64_t offset;
  };

  // A tile that fails goes back, so that each waiting thread meets the error for itself.
  void work(std::unique_lock<std::mutex>& lock) {
    Scratch scratch;
    std::exception_ptr failure;
    for (++workers_; !pending_.empty() && !failure;) {
      Task task = std::move(pending_.front());
      pending_.pop_front();
      lock.unlock();
      try {
        StopCheck::run_all();
        const std::span<std::byte> values = scratch.take(task.tile.data->size());
        array_.read_tile(task.tile.start, task.tile.shape, values);
        space_->write(task.offset, values);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) pending_.push_front(std::move(task));
    }
    --workers_;
    worker_left_.notify_all();
    if (failure) std::rethrow_exception(failure);
  }

  const Rearranged& array_;
  std::shared_ptr<const TemporarySpace> space_;
  BytesPtr whole_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable worker_left_;
  std::deque<Task> pending_;
  unsigned workers_ = 0;
};

// The cost of reads, as shares of one pass.
class Costs {
 public:
  explicit Costs(const Rearranged& array)
      : array_(array),
        pass_(std::max(array.cost_of(0, array.size()), static_cast<double>(array.size()))),
        is_costly_(array.is_costly_to_repeat()) {}

  // Zero if reading all in such pieces would cost little more than a copy does.
  double waste_of(std::uint64_t offset, std::uint64_t size) const {
    const double share = static_cast<double>(size) / static_cast<double>(array_.size());
    const double cost = array_.cost_of(offset, size) / pass_;
    return cost > share * (is_costly_ ? 1.25 : 5) ? cost - share : 0;
  }

  double tolerated_waste() const { return is_costly_ ? 0.25 : 1; }

 private:
  const Rearranged& array_;
  double pass_;
  bool is_costly_;
};

class Restaged final : public View {
 public:
  explicit Restaged(const std::shared_ptr<const Rearranged>& array)
      : View(array, array->size()), array_(*array), costs_(*array) {}

  Traits traits() const override { return combined(source().traits(), {.scattered = true}); }

  const Rearranged& array() const { return array_; }

 private:
  struct Pass {
    std::uint64_t asked = 0;
    double waste = 0;
    bool has_no_room = false;
    std::shared_ptr<TiledCopy> copy;
  };

  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::shared_ptr<TiledCopy> copy = copy_for(offset, out.size());
    (copy ? copy->finished() : source()).read(offset, out);
  }

  std::shared_ptr<TiledCopy> copy_for(std::uint64_t offset, std::uint64_t length) const {
    const std::scoped_lock lock(mutex_);
    pass_.asked += length;
    if (pass_.asked >= size()) return std::exchange(pass_, {}).copy;
    if (pass_.copy || pass_.has_no_room) return pass_.copy;
    pass_.waste += costs_.waste_of(offset, length);
    if (pass_.waste <= costs_.tolerated_waste()) return nullptr;
    if (const auto space = TemporarySpace::reserve(size())) {
      pass_.copy = std::make_shared<TiledCopy>(array_, space);
    }
    pass_.has_no_room = !pass_.copy;
    return pass_.copy;
  }

  const Rearranged& array_;
  Costs costs_;
  mutable std::mutex mutex_;
  mutable Pass pass_;
};

}  // namespace

bool Rearranged::is_costly_to_repeat() const {
  const Traits stored = source().traits();
  return stored.remote || stored.forward_only;
}

Shape Rearranged::widened(Shape tile, std::uint64_t bytes) const {
  const Shape shape = dimensions();
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::uint64_t times = bytes / (element_count(tile).value_or(bytes) * block_bytes());
    tile[axis] = std::min(shape[axis], tile[axis] * std::max<std::uint64_t>(times, 1));
  }
  return tile;
}

BytesPtr restaged(std::shared_ptr<const Rearranged> array) {
  constexpr std::uint64_t kSmallRead = 64 << 10;
  if (array->size() <= kTileBytes / 4 || Costs(*array).waste_of(0, kSmallRead) == 0) return array;
  return std::make_shared<Restaged>(array);
}

BytesPtr in_any_order(const BytesPtr& bytes) {
  const auto* wrapper = dynamic_cast<const Restaged*>(bytes.get());
  const BytesPtr stored = wrapper != nullptr ? wrapper->array().in_stored_order() : nullptr;
  return stored ? stored : bytes;
}

}  // namespace anyweights
