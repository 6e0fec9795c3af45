#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "io/output_path.h"

namespace anyweights {

/// An output file that has no name until it is whole, so that no failure, not even `kill -9`,
/// leaves part of it behind. Where there are no unnamed files (NFS, macOS), or the process
/// is too short of descriptors to keep it open, it has a hidden name, which the destructor removes.
/// A stream is written to directly, in order.
class Sink {
 public:
  /// Reserves `size` bytes. The folder of `path` need not exist yet.
  Sink(OutputPath path, std::uint64_t size);
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink();

  const OutputPath& path() const { return path_; }
  bool is_stream() const { return path_.is_stream; }
  bool is_terminal() const;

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

 private:
  int open_descriptor(Descriptor& borrowed) const;
  void hide(const std::string& folder);
  bool take_free_name() const;
  void create(const std::string& folder);
  void discard();
  void check(bool succeeded) const;

  OutputPath path_;
  std::string hidden_name_;  // Empty while the file has no name, and once it has its real one.
  Descriptor descriptor_;    // Closed if descriptors are scarce.
  Descriptor replaced_;      // Held open, so that freeing its blocks does not slow `publish` down.
  bool synced_ = false;
  bool born_named_ = false;
  bool published_ = false;
};

}  // namespace anyweights
