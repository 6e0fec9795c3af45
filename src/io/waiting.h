// A thread that waits for a server must still notice Ctrl-C, and the failure of another thread.
#pragma once

#include <chrono>
#include <functional>

namespace anyweights {

/// While it lives, long waits on this thread call `check` now and then. Throw from it to end them.
class StopCheck {
 public:
  explicit StopCheck(std::function<void()> check);
  StopCheck(const StopCheck&) = delete;
  StopCheck& operator=(const StopCheck&) = delete;
  ~StopCheck();

  /// Calls every check of this thread, unless it has just done so.
  static void run_all();

 private:
  std::function<void()> check_;
  const StopCheck* outer_;
};

void sleep_unless_stopped(std::chrono::duration<double> time);

}  // namespace anyweights
