// Random access to compressed streams, in bounded memory.
//
// A decoder is parked where each read ends, so reading in order costs nothing extra. Once a reader
// has gone back, decoders also leave copies of their state on the way, and a later read starts from
// the nearest of those. If it keeps going back, the stream is unpacked once, to a temporary file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "core/bytes.h"

namespace anyweights {

constexpr std::uint64_t kDecodeStep = 256 << 10;

/// A place in a compressed stream.
class StreamDecoder {
 public:
  StreamDecoder() = default;
  StreamDecoder(const StreamDecoder&) = delete;
  StreamDecoder& operator=(const StreamDecoder&) = delete;
  virtual ~StreamDecoder() = default;

  /// How much it has given.
  virtual std::uint64_t position() const = 0;

  /// Fills `out`, unless the stream ends first. Returns how much it gave.
  virtual std::size_t decode(const Source& source, std::span<std::byte> out) = 0;

  /// Null if its state cannot be copied.
  virtual std::unique_ptr<StreamDecoder> copy() const { return nullptr; }

  /// Once all that was expected has come: throws if the stream does not end well there.
  virtual void finish(const Source& /*source*/) {}

  /// Whether the process has so many decoders of this kind that no more should be parked.
  virtual bool is_one_too_many() const { return false; }
};

/// The decoders of one stream: parked ones, which a read takes, and landmarks, which it copies.
class DecoderPool {
 public:
  using Decoder = std::unique_ptr<StreamDecoder>;

  /// With `marking`, landmarks are left from the first pass on.
  DecoderPool(Decoder (*start_decoder)(), bool marking) : start(start_decoder), marking_(marking) {}

  Decoder (*const start)();

  /// The nearest that is not past `offset`.
  Decoder take(std::uint64_t offset);
  void park(Decoder decoder);
  void passing(const StreamDecoder& decoder);

  /// Counts a read up to `end` whose decoder skips from `from` to `offset`. Returns how much has
  /// been skipped, in all, that earlier reads had unpacked already.
  std::uint64_t count_repeats(std::uint64_t from, std::uint64_t offset, std::uint64_t end);

  void clear();

 private:
  using Decoders = std::map<std::uint64_t, Decoder>;

  static Decoders::iterator nearest(Decoders& decoders, std::uint64_t offset);

  std::mutex mutex_;
  bool marking_;
  bool started_ = false;
  std::uint64_t spacing_ = 4 << 20;
  std::uint64_t furthest_ = 0;
  std::uint64_t repeated_ = 0;
  Decoders parked_;
  Decoders landmarks_;
};

/// The `size` bytes that `compressed` holds. `checked` says that the stream has a checksum.
BytesPtr unpacked_stream(Source compressed, std::uint64_t size, std::unique_ptr<DecoderPool> pool,
                         bool checked);

}  // namespace anyweights
