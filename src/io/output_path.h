// Where the bytes for an output path may go.
#pragma once

#include <optional>
#include <string>

#include "io/file.h"

namespace anyweights {

/// One file of an output. A link, a pipe or a device is written through only if the user named it:
/// one that merely lies in an output folder is replaced, and so is a link into a cache.
struct OutputPath {
  /// `named` is what the user gave: `file` itself, its folder or a file beside it.
  OutputPath(std::string file, const std::string& named);

  std::string path;
  std::string target;  ///< The name that is made or replaced.
  /// A link in the place of a subfolder of the named folder, on the way to `path`. It has to go.
  std::optional<std::string> linked_folder;
  bool is_stream = false;

  /// Whether writing would replace anything but a link that leads nowhere.
  bool is_taken() const;
  /// The nearest folder that exists, where the file waits until it is whole.
  std::string staging_folder() const;
};

/// The descriptor that "-", "/dev/stdout" or "/dev/fd/N" stands for.
std::optional<int> inherited_descriptor(const std::string& path);

/// Whether what is written to `path` cannot be taken back.
bool is_stream_path(const std::string& path);

/// Throws if `path` is empty or a URL that is not of a bucket.
void require_writable_place(const std::string& path);

/// Makes the folders on the way to `file`. Other processes may be making them too.
void make_folders_for(const std::string& file);

/// Throws if the disk that `file` will be on has less than `size` bytes free.
void require_space(const OutputPath& file, std::uint64_t size);

/// A fresh name in `folder` that starts with ".anyweights-".
std::string hidden_name_in(const std::string& folder, std::string_view ending);

Error already_exists(const std::string& path);

/// Keeps other writers from publishing in a folder. Where the file system has no locks, it does
/// nothing. It locks a hidden file and not the folder, which the user's own `flock` may hold.
class PublishLock {
 public:
  /// Waits for its turn.
  explicit PublishLock(const std::string& folder);
  PublishLock(const PublishLock&) = delete;
  PublishLock& operator=(const PublishLock&) = delete;
  ~PublishLock();

 private:
  std::string path_;
  Descriptor file_;
};

}  // namespace anyweights
