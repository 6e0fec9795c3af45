#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "core/bytes.h"

namespace anyweights {

/// Owns a file descriptor, or none if it is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  bool valid() const { return number_ >= 0; }

  /// Whether the process is so near its limit on open files that this one should not be kept.
  bool is_scarce() const;

 private:
  int number_;
};

/// A whole file, on a disk or on a server: what `Bytes::location` points into.
class File : public Bytes, public std::enable_shared_from_this<File> {
 public:
  const std::string& path() const { return path_; }
  std::optional<Location> location() const final { return Location{shared_from_this(), 0}; }

  /// A private, writable mapping. Empty if the file cannot be mapped, or if so many mappings are
  /// alive that more would starve the rest of the process.
  virtual std::optional<Buffer> map_range(std::uint64_t /*offset*/, std::uint64_t /*size*/) const {
    return std::nullopt;
  }

 protected:
  File(std::string path, std::uint64_t size) : Bytes(size), path_(std::move(path)) {}

 private:
  std::string path_;
};

/// An open regular file. It is read with `pread`, which needs no shared cursor, keeps none of the
/// file in our memory, and reports a file that shrinks where a mapping would raise SIGBUS.
class LocalFile final : public File {
 public:
  LocalFile(std::string path, Descriptor descriptor, std::uint64_t size)
      : File(std::move(path), size), descriptor_(std::move(descriptor)) {}

  /// Closes the file, so that each later read opens it again. If what then has the name is not
  /// this very file, unchanged, the read throws.
  void close_between_reads();

  /// Negative after `close_between_reads`.
  int descriptor() const { return descriptor_.get(); }
  std::optional<Buffer> map_range(std::uint64_t offset, std::uint64_t size) const override;

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override;
  Error shrank() const;
  int open_descriptor(Descriptor& borrowed) const;

  Descriptor descriptor_;
  std::string absolute_path_;  // This and `identity_` are set by `close_between_reads`.
  std::array<std::int64_t, 5> identity_{};
};

/// A model may have more shards than a process may have open files: those that come late are closed
/// between reads.
Source open_file(const std::string& path);

}  // namespace anyweights
