#include <sys/resource.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <exception>
#include <new>

#include "anyweights/error_messages.h"
#include "anyweights/text.h"
#include "commands.h"
#include "progress.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

// Shards that can stay open are safe from being replaced, and leave nothing behind after a kill.
void allow_many_files() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

int run_and_report(int argc, const char* const* argv) {
  try {
    const int status = parse_and_run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw refused("write", "the output", errno);
    return status;
  } catch (const Interrupted&) {
    return kError;
  } catch (const Error& error) {
    complain(error);
  } catch (const std::bad_alloc&) {
    say(Voice::error, "out of memory.");
  } catch (const std::exception& error) {
    say(Voice::error, printable(error.what()));
  }
  return kError;
}

}  // namespace
}  // namespace anyweights::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only out of memory could.
  std::signal(SIGXFSZ, SIG_IGN);   // So that a file size limit is an error with a message.
  anyweights::cli::allow_many_files();
  const int status = anyweights::cli::run_and_report(argc, argv);
  anyweights::cli::die_if_interrupted();
  return status;
}
