// Some values depend on a whole tensor: on its norm, or on a quantile. The pump hands the pieces of
// one tensor to all threads, so if the first to ask made that pass alone, the others would idle.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

namespace anyweights {

/// A pass over some elements that is made once, by all the threads that need its result.
class Survey {
 public:
  /// The chunks do not depend on the number of threads, so sums that are kept per chunk are
  /// reproducible.
  struct Chunk {
    std::size_t index;
    std::uint64_t first;
    std::uint64_t count;
  };

  explicit Survey(std::uint64_t elements) : elements_(elements) {}

  std::size_t chunks() const { return (elements_ + kChunk - 1) / kChunk; }

  /// Returns once some caller has run `work` for each chunk, and then one has run `finish`. If
  /// `work` throws, it must have added nothing, for the next caller takes up that chunk again.
  void require(const std::function<void(Chunk)>& work, const std::function<void()>& finish);

 private:
  static constexpr std::uint64_t kChunk = 1 << 20;

  std::uint64_t elements_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t next_ = 0;
  std::size_t working_ = 0;
  std::vector<std::size_t> failed_;
  bool is_finished_ = false;
};

}  // namespace anyweights
