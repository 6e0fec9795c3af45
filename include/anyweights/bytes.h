#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "anyweights/error.h"

namespace anyweights {

class File;

/// Writable memory that lives for as long as any copy of `data`.
struct Buffer {
  std::shared_ptr<std::byte> data;
  std::size_t size = 0;

  std::span<std::byte> span() const { return {data.get(), size}; }
};

/// The cores that this process may use, by its affinity and its cgroup's CPU quota.
unsigned usable_cores();

/// How long work runs.
struct Execution {
  /// 0 means `usable_cores()`.
  unsigned threads = 0;
  /// Called about 20 times a second, on the calling thread only. Throw from it to stop the work.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress{};
};

/// An immutable run of bytes that is read only on demand: part of a file, an inflated zip member,
/// a transposed or cast view of other bytes. It keeps alive whatever it reads from, and every
/// method is safe to call from many threads at once.
class Bytes {
 public:
  struct Traits {
    bool forward_only = false;  ///< Reading in order is much cheaper than seeking.
    bool scattered = false;     ///< Large reads are much cheaper, per byte, than small ones.
    bool checksummed = false;   ///< `verify()` has a checksum to compare with.
    bool remote = false;        ///< Each read waits for a server, so many should run at once.
  };

  /// A place in an open file.
  struct Location {
    std::shared_ptr<const File> file;
    std::uint64_t offset = 0;
  };

  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  virtual ~Bytes() = default;

  std::uint64_t size() const { return size_; }

  /// Fills all of `out` from `offset`, or throws.
  void read(std::uint64_t offset, std::span<std::byte> out) const;

  /// Maps the bytes with no copy, if they lie in a file as they are. Writing to the result leaves
  /// the file alone. No checksum is compared, and a file that shrinks under it raises SIGBUS.
  std::optional<Buffer> map() const;

  /// Throws if a checksum that covers these bytes does not match. What `read` has already seen is
  /// not read again, so after a full read this is free.
  virtual void verify() const {}

  virtual Traits traits() const { return {}; }

  /// Where the bytes lie, if a file holds them as they are.
  virtual std::optional<Location> location() const { return std::nullopt; }

  /// The first byte, if all are already in memory.
  virtual const std::byte* resident() const { return nullptr; }

  /// If there are no values to read, as for a meta tensor: the error that `read` throws.
  virtual const Error* absence() const { return nullptr; }

 protected:
  explicit Bytes(std::uint64_t size) : size_(size) {}

 private:
  /// The range is not empty and lies within `size()`.
  virtual void fetch(std::uint64_t offset, std::span<std::byte> out) const = 0;

  std::uint64_t size_;
};

using BytesPtr = std::shared_ptr<const Bytes>;

/// Bytes that own `content`.
BytesPtr own_bytes(std::string content);

/// Bytes over memory that must not change while they are in use. They keep `owner` alive.
BytesPtr borrow_bytes(std::span<const std::byte> memory, std::shared_ptr<const void> owner = {});

}  // namespace anyweights
