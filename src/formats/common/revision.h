#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "io/file_system.h"
#include "views/splices.h"

namespace anyweights {

/// Changes to the files of a model. Nothing is read or written until they become an `Output`.
class Revision {
 public:
  /// A range of a file.
  struct Site {
    Splices* file = nullptr;
    Splices::Range range;
  };

  explicit Revision(FileSystem file_system) : file_system_(std::move(file_system)) {}

  /// Opens the file, unless it has been met already, by whatever path.
  Splices& file(const std::string& path);

  /// Throws unless `stored` has a location.
  Site site_of(const Bytes& stored);

  /// `stored`, which has a location, as it is to be.
  BytesPtr revised(const BytesPtr& stored);

  /// The paths of the files that have changes, other than `paths`.
  std::vector<std::string> changed_besides(std::span<const std::string> paths) const;

 private:
  FileSystem file_system_;
  std::map<std::string, Splices> files_;
};

/// `path`, absolute and with its folder resolved. The file itself may be a link, or not exist.
std::string full_path(const std::string& path);

}  // namespace anyweights
