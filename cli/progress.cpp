#include "progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <mutex>

#include "anyweights/text.h"

namespace anyweights::cli {
namespace {

constexpr double kQuietSeconds = 0.25;
constexpr const char* kWipeLine = "\r\x1b[K";

std::atomic<int> caught_signal = 0;

// Until work starts there is nothing to clean up, and these signals simply kill. So does a second.
void catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { caught_signal = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before{};
    ::sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) ::sigaction(signal, &action, nullptr);
  }
}

void throw_if_interrupted() {
  if (caught_signal != 0) throw Interrupted();
}

std::string duration_text(double seconds) {
  const auto whole = static_cast<std::uint64_t>(std::min(seconds, 1e9) + 1);
  if (whole < 100) return fmt::format("{}s", whole);
  if (whole < 6000) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void die_if_interrupted() {
  if (caught_signal != 0) std::raise(caught_signal);
}

Progress::Progress(std::string activity)
    : activity_(std::move(activity)), stop_check_(throw_if_interrupted) {}

Progress::~Progress() {
  if (shown_) std::fputs(kWipeLine, stderr);
}

Execution Progress::execution(unsigned threads) {
  return {threads, [this](std::uint64_t done, std::uint64_t total) { update(done, total); }};
}

void Progress::update(std::uint64_t done, std::uint64_t total) {
  static std::once_flag catching;
  std::call_once(catching, catch_signals);
  throw_if_interrupted();

  if (done < std::exchange(done_, done)) start_ = Clock::now();  // Another pass has begun.
  const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
  if (done == 0 || seconds < kQuietSeconds || ::isatty(STDERR_FILENO) != 1) return;

  constexpr std::size_t kBarWidth = 20;
  const double rate = static_cast<double>(done) / seconds;
  const double fraction = static_cast<double>(done) / static_cast<double>(total);
  const std::string line =
      fmt::format("{} [{:<{}}] {:3.0f}% of {}  {}/s  {} left", activity_,
                  std::string(static_cast<std::size_t>(fraction * kBarWidth), '#'), kBarWidth,
                  100 * fraction, human_bytes(total), human_bytes(static_cast<std::uint64_t>(rate)),
                  duration_text(static_cast<double>(total - done) / rate));
  std::fputs((kWipeLine + line.substr(0, terminal_width() - 1)).c_str(), stderr);
  shown_ = true;
}

}  // namespace anyweights::cli
