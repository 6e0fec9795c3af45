#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <string>

#include "anyweights/bytes.h"
#include "anyweights/remote.h"

namespace anyweights::cli {

/// Unwinds the work after Ctrl-C, so that temporary files are removed.
struct Interrupted : std::exception {};

/// Ends the process by the signal that interrupted it, if one did, as a shell expects.
void die_if_interrupted();

/// A bar on stderr, if that is a terminal and the work takes a while. It is wiped at the end.
class Progress {
 public:
  explicit Progress(std::string activity);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Valid for as long as this object.
  Execution execution(unsigned threads);

 private:
  using Clock = std::chrono::steady_clock;

  void update(std::uint64_t done, std::uint64_t total);

  std::string activity_;
  StopCheck stop_check_;  // For long waits and unpacking, which report no progress.
  Clock::time_point start_ = Clock::now();
  std::uint64_t done_ = 0;
  bool shown_ = false;
};

/// Runs `work(execution)` under a progress bar.
template <class Work>
auto with_progress(std::string activity, unsigned threads, const Work& work) {
  Progress progress(std::move(activity));
  return work(progress.execution(threads));
}

}  // namespace anyweights::cli
