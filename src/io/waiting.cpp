#include "io/waiting.h"

#include <thread>
#include <utility>

namespace anyweights {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kNap = std::chrono::milliseconds(20);

thread_local const StopCheck* innermost = nullptr;

}  // namespace

StopCheck::StopCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

StopCheck::~StopCheck() { innermost = outer_; }

void StopCheck::run_all() {
  thread_local Clock::time_point next;
  if (Clock::now() < next) return;
  next = Clock::now() + kNap;
  for (const StopCheck* at = innermost; at != nullptr; at = at->outer_) at->check_();
}

void sleep_unless_stopped(std::chrono::duration<double> time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) {
    StopCheck::run_all();
    std::this_thread::sleep_for(kNap);
  }
}

}  // namespace anyweights
