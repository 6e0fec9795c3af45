#include "io/publish.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <ranges>

#include "core/errors.h"
#include "io/directory.h"

namespace anyweights {
namespace {

// Holds Ctrl-C back, so that it cannot come between the files of one model.
class SignalsDeferred {
 public:
  SignalsDeferred() {
    sigset_t deferred;
    sigemptyset(&deferred);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&deferred, signal);
    pthread_sigmask(SIG_BLOCK, &deferred, &before_);
  }
  SignalsDeferred(const SignalsDeferred&) = delete;
  SignalsDeferred& operator=(const SignalsDeferred&) = delete;
  ~SignalsDeferred() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Files that wait under hidden names until it is known whether they are still needed.
class SetAside {
 public:
  void add(const std::string& path) {
    constexpr std::size_t kLongestEnding = 200;
    std::string hidden =
        hidden_name_in(parent_of(path), "old." + base_name(path).substr(0, kLongestEnding));
    if (::rename(path.c_str(), hidden.c_str()) == 0) {
      moved_.emplace_back(path, std::move(hidden));
    } else if (errno != ENOENT) {
      throw refused("write", path, errno);
    }
  }

  void discard() const {
    for (const auto& [path, hidden] : moved_) ::unlink(hidden.c_str());
  }

  // Returns false if some stay hidden.
  bool restore() const {
    return std::ranges::all_of(std::views::reverse(moved_), [](const auto& file) {
      // An empty folder may have taken the place of a link.
      if (std::error_code error; is_folder(file.first)) std::filesystem::remove(file.first, error);
      return ::rename(file.second.c_str(), file.first.c_str()) == 0;
    });
  }

 private:
  std::vector<std::pair<std::string, std::string>> moved_;
};

// No system call swaps several files at once. So the old ones step aside first, led by those that
// readers open: whenever this is cut off, a reader finds the old model, the new one or an
// incomplete one, and never a mixture.
void swap_in(std::deque<Sink>& sinks, std::span<const std::string> outdated, bool replace) {
  SetAside old;
  const auto set_aside = [&](const OutputPath& file) {
    if (!file.linked_folder && file.is_taken()) old.add(file.target);
  };
  try {
    if (replace) set_aside(sinks.back().path());
    for (const std::string& path : outdated) old.add(path);
    for (const Sink& sink : std::views::reverse(sinks)) {
      if (replace) set_aside(sink.path());
    }
    for (Sink& sink : sinks) sink.publish(replace);
  } catch (const Error& error) {
    if (sinks.back().is_published()) throw;
    for (Sink& sink : sinks) sink.withdraw();
    if (old.restore()) throw;
    ErrorDetails details = error.details();
    details.hint = {"old_files_hidden",
                    "the old files are beside it, named .anyweights-*.old.NAME. Rename them back."};
    throw Error(error.kind(), error.what(), std::move(details));
  }
  old.discard();
}

}  // namespace

void require_vacant(std::span<const OutputPath> paths, std::span<const std::string> outdated) {
  for (const OutputPath& file : paths) {
    if (file.is_taken()) throw already_exists(file.path);
  }
  for (const std::string& path : outdated) {
    if (!is_missing(path)) throw already_exists(path);
  }
}

std::vector<std::string> publish(const Output& output, std::deque<Sink>& sinks, bool replace) {
  const OutputPath& last = sinks.back().path();
  if (last.is_stream || (sinks.size() == 1 && !output.find_old && !last.linked_folder)) {
    const SignalsDeferred deferred;
    sinks.back().publish(replace);  // That is one step, which needs no lock.
    return {};
  }

  // Another writer may have come and gone since this one began, so all is looked at again.
  const std::string inside = last.linked_folder.value_or(last.path);
  make_folders_for(inside);
  std::optional<SignalsDeferred> deferred;  // It outlasts the lock, whose file must be removed.
  const PublishLock lock(parent_of(inside));
  deferred.emplace();
  const std::vector<std::string> outdated = output.outdated();
  if (!replace) {
    for (const Sink& sink : sinks) require_vacant({&sink.path(), 1}, {});
    require_vacant({}, outdated);
  }
  if (sinks.size() > 1 || last.linked_folder) {
    swap_in(sinks, outdated, replace);
  } else {
    sinks.back().publish(replace);
    std::ranges::for_each(outdated, remove_file);
  }
  return outdated;
}

void remove_file(const std::string& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) throw refused("remove", path, errno);
}

}  // namespace anyweights
