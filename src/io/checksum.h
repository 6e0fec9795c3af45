#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "core/bytes.h"

namespace anyweights {

/// The bytes of `source`, held to a CRC-32 with no second pass over them.
///
/// Each read adds its range to a running checksum, in any order and from any thread. The read that
/// completes the picture throws if it does not match, and `verify()` reads whatever was left out.
BytesPtr with_crc32(Source source, std::uint32_t expected);

/// The same for a CRC-32C.
BytesPtr with_crc32c(Source source, std::uint32_t expected);

/// The `expected` of bytes that came from one of those two. It tells copies apart with no reading.
std::optional<std::uint32_t> stated_crc(const Bytes& bytes);

/// The CRC-32C of whatever gave `crc`, followed by `bytes`. That of nothing is 0.
std::uint32_t extend_crc32c(std::uint32_t crc, std::span<const std::byte> bytes);

/// The CRC of bytes that are being copied anyway. Safe from many threads.
class RunningCrc {
 public:
  enum class Kind : std::uint8_t { crc32, crc32c };

  RunningCrc(Kind kind, BytesPtr source);
  ~RunningCrc();

  /// `piece` is what the source holds at `offset`. Pieces may come in any order.
  void add(std::uint64_t offset, std::span<const std::byte> piece);

  /// The CRC of whatever gave `before`, followed by the source. Reads what was not added.
  std::uint32_t value(std::uint32_t before = 0);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A fuzzer cannot guess checksums, so they would hide the parsers behind them. Only the build in
/// fuzz/ defines this macro.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kComparesChecksums = false;
#else
constexpr bool kComparesChecksums = true;
#endif

}  // namespace anyweights
