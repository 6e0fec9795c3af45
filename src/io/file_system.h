#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string>

#include "anyweights/note.h"
#include "anyweights/remote.h"
#include "io/directory.h"

namespace anyweights {

/// Local disks, and the servers that a session has reached. Cheap to copy.
class FileSystem {
 public:
  /// With no session, it starts one.
  explicit FileSystem(std::shared_ptr<RemoteSession> session);

  const std::shared_ptr<RemoteSession>& session() const { return session_; }

  /// The name of a path or a URL that the user gave. All below take such a name, or that of a
  /// neighbour.
  std::string resolve(const std::string& given) const;

  Source open(const std::string& name) const;
  std::shared_ptr<const Folder> folder(const std::string& name) const;
  bool is_folder(const std::string& name) const;
  bool is_missing(const std::string& name) const;

  /// Differs for any other content. Empty if there is nothing to tell by, or if a local file has
  /// changed since `opened`, so that it may not be what was read. It may hold secrets.
  std::optional<std::string> version_of(const std::string& name, std::timespec opened) const;

  /// Adds the warnings that no listener has heard.
  void take_warnings(Notes& notes) const;

 private:
  std::shared_ptr<RemoteSession> session_;
};

// For the places where an output may go, which are local or in a bucket, as they are now.

/// Null if there is no such folder. An empty path is the working directory.
std::shared_ptr<const Folder> output_folder(const std::string& path);

/// The paths of the files in it.
std::vector<std::string> files_in_output_folder(const std::string& path);

}  // namespace anyweights
