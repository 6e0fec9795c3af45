// Files on servers. Wherever a path is read, it may be `https://...`, `hf://...` or `s3://...`.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace anyweights {

/// One task's dealings with servers. All that is opened in a session sees each file and repository
/// as the session first found it, and only the folders of the caller's own URLs can be reached.
/// Safe from many threads. A call that is given no session has one of its own.
class RemoteSession;

/// `on_warning` is called from any thread, once for each warning, such as that a server asks for a
/// wait. Without it, warnings become notes.
std::shared_ptr<RemoteSession> start_remote_session(
    std::function<void(const std::string& warning)> on_warning = {});

/// `path` as a message may show it: a URL loses its credentials and its query.
std::string without_secrets(const std::string& path);

/// While it lives, waits for a server and long unpacking on this thread call `check` now and then.
/// Throw from it to end them.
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

}  // namespace anyweights
