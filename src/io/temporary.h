// Unnamed files in $TMPDIR, or else in /var/tmp. The system removes one when it is closed.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "io/file.h"

namespace anyweights {

std::string temporary_folder();

/// `name` stands for what it will hold, in messages.
Descriptor make_temporary_file(const std::string& name);
void write_temporary_file(int file, const std::string& name, std::uint64_t offset,
                          std::span<const std::byte> data);

/// Room of a fixed size, which is written once and then read. Small ones share a file, so that
/// thousands of them take few descriptors. Safe from many threads.
class TemporarySpace final : public Bytes {
 public:
  /// Null if there is no temporary folder with that much room.
  static std::shared_ptr<TemporarySpace> reserve(std::uint64_t size);

  TemporarySpace(std::shared_ptr<const LocalFile> file, std::uint64_t start, std::uint64_t size)
      : Bytes(size), file_(std::move(file)), start_(start) {}

  void write(std::uint64_t offset, std::span<const std::byte> data) const;

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override;

  std::shared_ptr<const LocalFile> file_;
  std::uint64_t start_;
  mutable std::mutex writing_;  // The kernel admits one writer too, and has the others spin.
};

}  // namespace anyweights
