#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>

namespace anyweights {

/// Working memory that is reused, and never zeroed.
class Scratch {
 public:
  class Pool;

  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  /// Invalidates what it gave before.
  std::span<std::byte> take(std::size_t size) {
    if (size > buffer_.size) grow(size);
    return {buffer_.memory.get(), size};
  }

 private:
  using Memory = std::byte[];  // NOLINT(modernize-avoid-c-arrays): a vector would be zeroed.
  struct Buffer {
    std::unique_ptr<Memory> memory;
    std::size_t size = 0;
  };

  void grow(std::size_t size);

  Buffer buffer_;
};

/// While it lives, a large `Scratch` that ends on its thread leaves its memory to the next one.
/// `malloc` would give that back to the system, so nested views would fault it in for every piece.
class Scratch::Pool {
 public:
  Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

 private:
  friend Scratch;

  Pool* outer_;
  std::array<Buffer, 4> spares_;  // A stack, so that each depth of nesting gets its own again.
  std::size_t count_ = 0;
};

}  // namespace anyweights
