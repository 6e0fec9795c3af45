#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/bytes.h"
#include "io/paths.h"

namespace anyweights {

/// A folder or an archive: the only way from a name inside a file to bytes.
/// Members are named by relative paths, with slashes.
class Directory {
 public:
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  virtual ~Directory() = default;

  const std::string& name() const { return name_; }

  /// Sorted. All of an archive, or the top level of a folder.
  virtual std::vector<std::string> list() const = 0;

  /// Whether `list` is sure to be whole. That of a plain web server is a guess.
  virtual bool has_listing() const { return true; }
  /// Throws if not.
  void require_listing() const;

  /// This and `open` throw if `member` is absolute, is a URL or has `..` in it.
  bool contains(const std::string& member) const;
  Source open(const std::string& member) const;

  /// Says that all of `members` are about to be opened, so that a server is asked for them at once.
  virtual void expect(std::span<const std::string> /*members*/) const {}

  /// Whether `member` is a link that leads out of this directory, and not to where the member
  /// `model` really lies either. A file that a model names must not be such a link.
  virtual bool links_away(const std::string& /*member*/, const std::string& /*model*/) const {
    return false;
  }

 protected:
  explicit Directory(std::string name) : name_(std::move(name)) {}

 private:
  virtual bool has(const std::string& member) const = 0;
  virtual Source get(const std::string& member) const = 0;

  std::string name_;
};

/// A folder on a disk, on the hub or on a web server.
class Folder : public Directory {
 public:
  virtual std::vector<std::string> subfolders() const = 0;
  virtual std::shared_ptr<const Folder> subfolder(const std::string& member) const = 0;

  /// Whether `member` is a link to somewhere outside the folder and its Hugging Face cache.
  virtual bool leads_outside(const std::string& /*member*/) const { return false; }

 protected:
  using Directory::Directory;
};

class LocalFolder : public Folder {
 public:
  /// An empty path is the working directory.
  explicit LocalFolder(std::string path) : Folder(std::move(path)) {}

  std::vector<std::string> list() const override;
  std::vector<std::string> subfolders() const override;
  std::shared_ptr<const Folder> subfolder(const std::string& member) const override;
  bool leads_outside(const std::string& member) const override;
  bool links_away(const std::string& member, const std::string& model) const override;

 protected:
  bool has(const std::string& member) const override;
  Source get(const std::string& member) const override;
};

/// The members of a zip or tar file.
class Archive final : public Directory {
 public:
  using Members = std::map<std::string, BytesPtr>;

  Archive(std::string name, Members members);

  std::vector<std::string> list() const override { return names_; }
  std::span<const std::string> names() const { return names_; }
  void expect(std::span<const std::string> members) const override;

  /// The members that `open` has not been asked for. An archive belongs to one thread.
  Members unopened() const;

 private:
  bool has(const std::string& member) const override { return members_.contains(member); }
  Source get(const std::string& member) const override;

  Members members_;
  std::vector<std::string> names_;
  mutable std::set<std::string_view> opened_;
};

/// What lies directly in a folder, by the last parts of the names. Both are sorted.
struct Listing {
  std::vector<std::string> files{};
  std::vector<std::string> folders{};
};

/// Of `folder`, which is empty or ends in a slash, among the sorted `paths` of files.
Listing listing_among(std::span<const std::string> paths, const std::string& folder);

/// The same in a folder or an archive. A link that leads out of the directory is not listed.
Listing listing_in(const Directory& directory, const std::string& folder);

// These look at local disks alone. `FileSystem` takes URLs too.

bool is_folder(const std::string& path);

/// Whether there is surely nothing at `path`.
bool is_missing(const std::string& path);

/// Whether both paths lead to one file or folder.
bool is_same_file(const std::string& a, const std::string& b);

/// Whether `folder` lies in a snapshot of a Hugging Face cache.
bool is_in_hub_cache(const std::string& folder);

}  // namespace anyweights
