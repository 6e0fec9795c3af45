#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "io/file.h"

namespace anyweights {

/// An output file that has no name until it is whole, so that no failure, not even `kill -9`,
/// leaves part of it behind. Where the file system has no unnamed files (NFS), or the process
/// is too short of descriptors to keep it open, it has a hidden name, which the destructor removes.
///
/// A symbolic link is written through. A pipe or a device is written to directly, in order.
class Sink {
 public:
  /// Reserves `size` bytes. The folder of `path` need not exist yet.
  Sink(std::string path, std::uint64_t size);
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink();

  bool is_stream() const { return stream_; }

  /// Thread-safe, unless this is a stream.
  void write(std::uint64_t offset, std::span<const std::byte> data) const;

  /// Has the kernel copy part of `source`, or share its blocks where both offsets are aligned to
  /// them. Returns how much it did, which is nothing if it cannot.
  std::size_t clone(std::uint64_t offset, const File& source, std::uint64_t source_offset,
                    std::size_t size) const;

  /// The first `size` bytes that were written. They outlive the sink.
  BytesPtr read_back(std::uint64_t size) const;

  /// All that may take long before `publish`. It flushes if asked to, or if a file is to be
  /// replaced: a power cut must not swap a whole file for an empty one.
  void finish(bool sync);

  /// Gives the file its name, in one step. Unless `replace` is set, the name must be free.
  void publish(bool replace);

  bool is_published() const { return published_; }

  /// Takes back a `publish` that replaced nothing.
  void withdraw();

  /// Whether `finish` found a file under the name.
  bool replaces() const { return replaces_; }

  /// Moves that file to a hidden name, where it stays until one of the next two is called.
  void set_old_aside();
  void drop_old();
  /// Returns false if the old file stays hidden.
  bool restore_old();

 private:
  int open_descriptor(Descriptor& borrowed) const;
  void hide(const std::string& folder);
  void create(const std::string& folder);
  void reserve(std::uint64_t size) const;
  void discard();
  bool link_as(const std::string& name) const;
  void check(bool succeeded) const;

  std::string path_;
  std::string target_;       // `path_`, with links followed.
  std::string hidden_name_;  // Empty while the file has no name, and once it has its real one.
  std::string old_name_;     // Where the file that we replace waits.
  Descriptor descriptor_;    // Closed if descriptors are scarce.
  Descriptor replaced_;      // Held open, so that freeing its blocks does not slow `publish` down.
  bool stream_ = false;
  bool synced_ = false;
  bool born_named_ = false;
  bool replaces_ = false;
  bool published_ = false;
};

/// Throws if the disk that `path` is or will be on has less than `size` bytes free.
void require_space(const std::string& path, std::uint64_t size);

bool is_pipe_or_device(const std::string& path);

/// Whether writing to `path` would replace a file.
bool would_replace(const std::string& path);

Error already_exists(const std::string& path);

}  // namespace anyweights
