// A URL that the user gives is entered into a session, which yields a name with no secret in it.
// The session takes that name and the names of its neighbours, and no other URL. So no file can
// send us to one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "anyweights/remote.h"
#include "io/remote/site.h"

namespace anyweights {

namespace remote {
struct BucketAddress;
struct HubAddress;
class Warnings;
}  // namespace remote

class RemoteSession {
 public:
  explicit RemoteSession(std::function<void(const std::string&)> on_warning);

  /// The name of `url`, which may be a path in the hub's cache.
  std::string enter(const std::string& url);

  /// Those that no listener has heard.
  std::vector<std::string> take_warnings();

  Source open(const std::string& name);
  /// Differs for any other content. Empty if the server gives nothing to tell by. It may hold
  /// secrets.
  std::string version_of(const std::string& name);
  bool exists(const std::string& name);
  bool is_folder(const std::string& name);

  /// Opens them all at once, and keeps what comes of it for `open` and `exists`.
  void expect(std::span<const std::string> names);

  /// Sorted. A plain web server has no listing, so there it holds the usual names that exist.
  Listing list(const std::string& folder);
  bool has_listing(const std::string& folder);

 private:
  using Outcome = std::variant<remote::Opened, Error>;

  struct Member {
    const remote::Site& site;
    std::string path;

    std::string name() const { return site.root() + path; }
    Outcome try_to_open() const;
  };

  Member find(const std::string& name) const;
  const Outcome& outcome_of(const Member& member);
  std::string enter_web(const remote::Url& url);
  std::string enter_bucket(const remote::BucketAddress& address);
  std::string enter_hub(const remote::HubAddress& address);
  std::optional<std::string> enter_cache(const remote::HubAddress& address);

  const std::shared_ptr<remote::Warnings> warnings_;  // Open files hold it too.

  std::recursive_mutex mutex_;  // Guards all below.
  std::shared_ptr<const remote::Settings> settings_;
  std::map<std::string, std::unique_ptr<remote::Site>> sites_;  // By their roots.
  std::map<std::string, Outcome> files_;
  std::set<std::string> guessed_;  // Folders whose files we can only guess at.
};

}  // namespace anyweights
