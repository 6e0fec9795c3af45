// usage: anyweights_fuzz --target=NAME [libFuzzer's flags] [CORPUS | INPUT...]
// With no target, it lists them.

#include <fmt/format.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "targets.h"

namespace {

namespace fuzz = anyweights::fuzz;

// libFuzzer's own timeout counts time on the wall, which says nothing on a busy machine.
constexpr int kMostCpuSeconds = 5;

const fuzz::Target* target = nullptr;

const std::string& scratch_folder() {
  static const std::string folder =
      std::filesystem::temp_directory_path() / fmt::format("anyweights-fuzz-{}", ::getpid());
  return folder;
}

void set_alarm(int cpu_seconds) {
  const itimerval timer{{}, {cpu_seconds, 0}};
  ::setitimer(ITIMER_PROF, &timer, nullptr);
}

void report_hang(int /*signal*/) {
  constexpr std::string_view kMessage = "broken promise: a small input takes little time\n";
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::abort();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  constexpr std::string_view kFlag = "--target=";
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with(kFlag)) target = fuzz::find_target(argument.substr(kFlag.size()));
  }
  if (target == nullptr) {
    for (const fuzz::Target& known : fuzz::targets()) fmt::print("{}\n", known.name);
    std::exit(*count > 1 ? 2 : 0);
  }
  std::filesystem::create_directories(scratch_folder());
  std::atexit([] { std::filesystem::remove_all(scratch_folder()); });
  std::signal(SIGPROF, report_hang);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  set_alarm(kMostCpuSeconds);
  const bool kept = target->run({data, size}, scratch_folder());
  set_alarm(0);
  return kept ? 0 : -1;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
