// Files on servers. A URL that the user gives is entered, which yields a name with no secret in it.
// `open_file`, `Folder` and `is_folder` take that name, and the names of its neighbours, as they
// take a path. They take no other URL, so no file can send us to one.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"

namespace anyweights {

/// Whether it starts with http://, https:// or hf://.
bool is_url(std::string_view path);

/// `path` as a message may show it: a URL loses its credentials and its query.
std::string without_secrets(const std::string& path);

/// Opens a path or a URL that the user gave.
Source open_given(const std::string& path);

/// Throws if `path`, which is to be written, is a URL.
void require_local(const std::string& path);

namespace remote {

/// One operation's dealings with servers. For as long as it lives, this thread finds each file and
/// repository as it first found it. A visit within another is part of that one.
class Visit {
 public:
  using Listener = std::function<void(const std::string& warning)>;

  /// With no listener, warnings wait for `take_warnings`.
  explicit Visit(Listener listener = {});
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  /// The name of what the user gave. A path stays as it is; a URL may become a path in a cache.
  std::string enter(const std::string& path) const;

  std::vector<std::string> take_warnings() const;

  struct State;

 private:
  std::unique_ptr<State> own_;  // Null within another.
  State* state_;
};

/// Tells the user, once, if this thread is on a visit.
void warn(const std::string& warning);

// The rest take names, during the visit that entered them.

Source open(const std::string& name);
/// Differs for any other content. Empty if the server gives nothing to tell by. It may hold
/// secrets.
std::string version_of(const std::string& name);
bool exists(const std::string& name);
bool is_folder(const std::string& name);

/// Opens them all at once, and keeps what comes of it for `open` and `exists`.
void expect(std::span<const std::string> names);

struct Listing {
  std::vector<std::string> files;
  std::vector<std::string> folders;
};

/// Sorted. A plain web server has no listing, so there it holds those of the usual names that
/// exist.
Listing list(const std::string& folder);

/// Whether a listing of the folder, which may be a path, is sure to be whole.
bool has_listing(const std::string& folder);
void require_listing(const std::string& folder);

}  // namespace remote
}  // namespace anyweights
