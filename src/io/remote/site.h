#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/directory.h"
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

  /// Whether the server tells what a folder holds.
  virtual bool has_listing() const { return files() != nullptr; }

  /// For a site that `has_listing`. `folder` is empty, or ends in a slash.
  virtual Listing list(const std::string& folder) const { return listing_among(*files(), folder); }

  /// Nothing if only opening it can tell.
  virtual std::optional<bool> has_file(const std::string& member) const {
    if (files() == nullptr) return std::nullopt;
    return std::ranges::binary_search(*files(), member);
  }

  virtual bool has_folder(const std::string& member) const {
    if (files() == nullptr) return false;
    const auto first = std::ranges::lower_bound(*files(), member + "/");
    return first != files()->end() && first->starts_with(member + "/");
  }

  /// Safe from many threads.
  virtual Opened open(const std::string& member) const = 0;

 protected:
  explicit Site(std::string root) : root_(std::move(root)) {}

 private:
  /// Every file at any depth, sorted, for a site that knows them from the start.
  virtual const std::vector<std::string>* files() const { return nullptr; }

  std::string root_;
};

}  // namespace anyweights::remote
