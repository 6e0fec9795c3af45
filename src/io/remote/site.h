#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/remote/remote_file.h"

namespace anyweights::remote {

/// A remote folder that the user has named, or has named a file in. Nothing outside of one can be
/// reached. Members are relative paths.
class Site {
 public:
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  virtual ~Site() = default;

  /// What the names of its members start with. It ends in a slash, and holds no secret.
  const std::string& root() const { return root_; }

  /// Every file at any depth, sorted. Null if the server does not tell.
  virtual const std::vector<std::string>* files() const = 0;

  /// Safe from many threads.
  virtual Opened open(const std::string& member) const = 0;

 protected:
  explicit Site(std::string root) : root_(std::move(root)) {}

 private:
  std::string root_;
};

}  // namespace anyweights::remote
