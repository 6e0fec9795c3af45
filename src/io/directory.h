#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/bytes.h"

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
class Folder final : public Directory {
 public:
  /// An empty path is the working directory.
  explicit Folder(std::string path) : Directory(std::move(path)) {}

  std::vector<std::string> list() const override;
  std::vector<std::string> subfolders() const;
  void expect(std::span<const std::string> members) const override;

  /// Whether `member` is a link to somewhere outside the folder and its Hugging Face cache.
  bool leads_outside(const std::string& member) const;
  bool links_away(const std::string& member, const std::string& model) const override;

 private:
  bool has(const std::string& member) const override;
  Source get(const std::string& member) const override;
};

/// The members of a zip or tar file.
class Archive final : public Directory {
 public:
  using Members = std::map<std::string, BytesPtr>;

  Archive(std::string name, Members members)
      : Directory(std::move(name)), members_(std::move(members)) {}

  std::vector<std::string> list() const override;

 private:
  bool has(const std::string& member) const override { return members_.contains(member); }
  Source get(const std::string& member) const override;

  Members members_;
};

/// "a/b/c" is "a/b/" and "c".
std::string parent_of(std::string_view path);
std::string base_name(std::string_view path);
std::string join_path(std::string_view folder, std::string_view name);

/// ".txt" in lower case, or nothing.
std::string extension_of(std::string_view path);

bool is_folder(const std::string& path);

/// Whether there is surely nothing at `path`.
bool is_missing(const std::string& path);

/// "model-00002-of-00005.safetensors"
struct ShardName {
  std::string stem;
  std::uint64_t number = 0;
  std::uint64_t count = 0;
  std::string extension;

  static std::optional<ShardName> parse(std::string_view name);
  std::string text() const;
};

}  // namespace anyweights
