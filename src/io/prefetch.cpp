#include "io/prefetch.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "io/pump.h"

namespace anyweights {
namespace {

// The connections that this thread may use while it lives. A prefetch may start another.
class Share {
 public:
  explicit Share(std::size_t connections) : outer_(std::exchange(current(), connections)) {}
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() { current() = outer_; }

  static std::size_t& current() {
    constexpr std::size_t kConnections = 32;
    thread_local std::size_t connections = kConnections;
    return connections;
  }

 private:
  std::size_t outer_;
};

}  // namespace

void prefetch(std::size_t count, const std::function<void(std::size_t)>& read) {
  const std::size_t share = Share::current();
  if (count == 0 || share == 1) return;
  const std::vector<Job> jobs(std::min(count, kMostPrefetched), {0, {.remote = true}});
  pump(jobs, {static_cast<unsigned>(share)}, [&](const Piece& piece, Scratch& /*scratch*/) {
    const Share part(std::max<std::size_t>(share / count, 1));
    try {
      read(piece.job);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::io) throw;
    }
  });
}

void prefetch_starts(std::span<const BytesPtr> parts) {
  // Smaller parts lie close together, and reading ahead gets those in few requests.
  constexpr std::uint64_t kSmallestApart = 32 << 10;
  std::vector<const Bytes*> remote;
  for (const BytesPtr& part : parts) {
    if (part->size() >= kSmallestApart && part->traits().remote) remote.push_back(part.get());
  }
  if (remote.size() < 2) return;
  prefetch(remote.size(), [&](std::size_t i) { read_string(*remote[i], 0, 1); });
}

}  // namespace anyweights
