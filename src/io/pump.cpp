#include "io/pump.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "io/waiting.h"

namespace anyweights {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kProgressInterval = std::chrono::milliseconds(50);
constexpr std::uint64_t kBudget = 32 << 20;  // For the pieces of all threads together.
constexpr std::uint64_t kPiece = 1 << 20;    // Stays in cache between the read and the write.
constexpr std::uint64_t kSmallestPiece = 128 << 10;

// A connection idles between its pieces, so those are large, and there are more than a few.
constexpr std::uint64_t kRemoteBudget = 64 << 20;
constexpr std::uint64_t kRemotePiece = 8 << 20;
constexpr unsigned kFewestConnections = 8;
constexpr unsigned kMostConnections = 16;

// Ends the wait of one thread, after another has failed.
struct Stopped : std::exception {};

class Pump {
 public:
  Pump(std::span<const Job> jobs, const Execution& execution, const PieceWork& work)
      : jobs_(jobs), execution_(execution), work_(work) {
    std::uint64_t remote_jobs = 0;
    for (const Job& job : jobs) {
      total_ += job.size * job.unit_bytes;
      remote_jobs += job.traits.remote ? 1 : 0;
    }
    // A thread is worth starting for a megabyte, a few hundred small reads, or a wait for a server.
    const std::uint64_t worthwhile =
        std::max(1 + (total_ / kPiece) + (jobs.size() / 256), remote_jobs);
    if (worthwhile == 1) return;
    unsigned wanted = execution.threads;
    if (wanted == 0) wanted = usable_cores();
    if (execution.threads == 0 && remote_jobs > 0) {
      wanted = std::clamp(wanted, kFewestConnections, kMostConnections);
    }
    threads_ = std::min({std::uint64_t{wanted}, worthwhile, kBudget / kSmallestPiece});
  }

  void run() {
    {
      std::vector<std::jthread> helpers;
      guarded([&] {
        start(helpers);
        drain(true);
        wait_for(helpers.size());
      });
    }
    if (failure_) std::rethrow_exception(failure_);
    if (execution_.progress) execution_.progress(total_, total_);
  }

 private:
  struct Claim {
    std::size_t job;
    std::uint64_t begin;
    std::uint64_t end;
  };

  void start(std::vector<std::jthread>& helpers) {
    try {
      while (helpers.size() + 1 < threads_) {
        helpers.emplace_back([this] {
          guarded([this] { drain(false); });
          const std::scoped_lock lock(mutex_);
          ++finished_;
          helper_finished_.notify_one();
        });
      }
    } catch (const std::system_error&) {
      return;  // The system gives no more threads. Those that we have will do the work.
    }
  }

  template <class Work>
  void guarded(const Work& work) {
    try {
      work();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      stopped_ = true;
    }
  }

  std::uint64_t piece_size(const Job& job) const {
    const std::uint64_t share = std::bit_floor(kBudget / threads_);
    std::uint64_t bytes = job.traits.scattered ? share : std::min(share, kPiece);
    if (job.traits.remote && !job.traits.scattered) {
      bytes = std::min(std::bit_floor(kRemoteBudget / threads_), kRemotePiece);
    }
    return std::max<std::uint64_t>(bytes, job.least_piece_bytes) / job.unit_bytes;
  }

  std::optional<Claim> claim() {
    const std::scoped_lock lock(mutex_);
    if (stopped_ || next_job_ == jobs_.size()) return std::nullopt;
    const Job& job = jobs_[next_job_];
    const std::uint64_t step = job.traits.forward_only ? job.size : piece_size(job);
    const Claim claim{next_job_, next_offset_, std::min(job.size, next_offset_ + step)};
    next_offset_ = claim.end == job.size ? 0 : claim.end;
    if (next_offset_ == 0) ++next_job_;
    return claim;
  }

  void drain(bool reporting) {
    const StopCheck check([this, reporting] {
      if (stopped_) throw Stopped();
      if (reporting) report();
    });
    // Remote work has more threads and larger pieces, so its spares would take too much memory.
    std::optional<Scratch::Pool> pool;
    if (std::ranges::none_of(jobs_, [](const Job& job) { return job.traits.remote; }))
      pool.emplace();
    Scratch scratch;
    while (const std::optional<Claim> next = claim()) {
      const Job& job = jobs_[next->job];
      std::uint64_t offset = next->begin;
      do {
        const std::size_t size = std::min(piece_size(job), next->end - offset);
        work_({next->job, offset, size}, scratch);
        offset += size;
        done_ += size * job.unit_bytes;
        if (reporting) report();
      } while (offset < next->end && !stopped_);
    }
  }

  void wait_for(std::size_t helpers) {
    std::unique_lock lock(mutex_);
    const auto all_finished = [&] { return finished_ == helpers; };
    while (!helper_finished_.wait_for(lock, kProgressInterval, all_finished)) {
      lock.unlock();
      report();
      lock.lock();
    }
  }

  void report() {
    if (!execution_.progress || Clock::now() < next_report_) return;
    execution_.progress(done_, total_);
    next_report_ = Clock::now() + kProgressInterval;
  }

  std::span<const Job> jobs_;
  const Execution& execution_;
  const PieceWork& work_;
  std::uint64_t total_ = 0;
  std::uint64_t threads_ = 1;
  Clock::time_point next_report_;

  std::atomic<std::uint64_t> done_ = 0;
  std::atomic<bool> stopped_ = false;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable helper_finished_;
  std::size_t next_job_ = 0;
  std::uint64_t next_offset_ = 0;
  std::size_t finished_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

void pump(std::span<const Job> jobs, const Execution& execution, const PieceWork& work) {
  Pump(jobs, execution, work).run();
}

std::span<const std::byte> read_piece(const Bytes& bytes, const Piece& piece, Scratch& scratch) {
  if (const std::byte* start = bytes.resident()) return {start + piece.offset, piece.size};
  const std::span<std::byte> out = scratch.take(piece.size);
  bytes.read(piece.offset, out);
  return out;
}

bool same_bytes(const Bytes& a, const Bytes& b, const Execution& execution) {
  if (&a == &b) return true;
  if (a.size() != b.size()) return false;
  const Job job{a.size(), combined(a.traits(), b.traits())};
  std::atomic<bool> equal = true;
  pump(std::array{job}, execution, [&](const Piece& piece, Scratch& scratch) {
    if (!equal || piece.size == 0) return;
    const std::span<std::byte> both = scratch.take(2 * piece.size);
    a.read(piece.offset, both.first(piece.size));
    b.read(piece.offset, both.last(piece.size));
    if (std::memcmp(both.data(), &both[piece.size], piece.size) != 0) equal = false;
  });
  return equal;
}

}  // namespace anyweights
