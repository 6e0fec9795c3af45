#include "io/unpacked_stream.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iterator>

#include "core/errors.h"
#include "io/temporary.h"
#include "io/waiting.h"

namespace anyweights {
namespace {

class UnpackedStream final : public View {
 public:
  UnpackedStream(Source compressed, std::uint64_t size, std::unique_ptr<DecoderPool> pool,
                 bool checked)
      : View(compressed.bytes, size),
        compressed_(std::move(compressed)),
        pool_(std::move(pool)),
        checked_(checked) {}

  Traits traits() const override {
    const Traits stored = source().traits();
    return {.forward_only = true,
            .checksummed = checked_ || stored.checksummed,
            .remote = stored.remote};
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    constexpr std::uint64_t kAlwaysRepeated = 4 << 20;
    if (is_copied_) return copy_->read(offset, out);
    DecoderPool::Decoder decoder = pool_->take(offset);
    const std::uint64_t repeated =
        pool_->count_repeats(decoder->position(), offset, offset + out.size());
    const bool is_crowded = offset + out.size() < size() && decoder->is_one_too_many();
    if ((is_crowded || repeated > std::max(size() / 8, kAlwaysRepeated)) && copy_to_disk()) {
      return copy_->read(offset, out);
    }
    Scratch skipped;
    while (decoder->position() < offset) {
      fill(*decoder, skipped.take(std::min(kDecodeStep, offset - decoder->position())));
    }
    for (std::size_t done = 0; done < out.size(); done += kDecodeStep) {
      fill(*decoder, out.subspan(done, std::min<std::uint64_t>(kDecodeStep, out.size() - done)));
    }
    if (decoder->position() < size()) pool_->park(std::move(decoder));
  }

  void decode_all(StreamDecoder& decoder, std::span<std::byte> out) const {
    if (decoder.decode(compressed_, out) != out.size()) {
      throw damaged(compressed_.name, "it inflates to less than its stated size");
    }
    if (decoder.position() == size()) decoder.finish(compressed_);
  }

  void fill(StreamDecoder& decoder, std::span<std::byte> out) const {
    decode_all(decoder, out);
    pool_->passing(decoder);
  }

  // False if there is no room, or the stream is damaged further on, and reads go on as before.
  bool copy_to_disk() const {
    std::unique_lock lock(copying_, std::try_to_lock);
    while (!lock && !lock.try_lock()) sleep_unless_stopped(std::chrono::milliseconds(1));
    if (is_copied_ || cannot_copy_) return is_copied_;
    const std::shared_ptr<TemporarySpace> space = TemporarySpace::reserve(size());
    cannot_copy_ = !space;
    if (cannot_copy_) return false;
    const DecoderPool::Decoder decoder = pool_->start();
    Scratch scratch;
    try {
      for (std::uint64_t at = 0; at < size(); at += kDecodeStep) {
        const std::span<std::byte> piece = scratch.take(std::min(kDecodeStep, size() - at));
        decode_all(*decoder, piece);
        space->write(at, piece);
      }
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::corrupt) throw;
      cannot_copy_ = true;
      return false;
    }
    copy_ = space;
    is_copied_ = true;
    pool_->clear();
    return true;
  }

  Source compressed_;
  std::unique_ptr<DecoderPool> pool_;
  bool checked_;
  mutable std::mutex copying_;
  mutable bool cannot_copy_ = false;
  mutable BytesPtr copy_;
  mutable std::atomic<bool> is_copied_ = false;  // After this, `copy_` needs no lock.
};

}  // namespace

DecoderPool::Decoder DecoderPool::take(std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  const auto parked = nearest(parked_, offset);
  const auto landmark = nearest(landmarks_, offset);
  const bool marked = landmark != landmarks_.end();
  if (parked != parked_.end() && (!marked || parked->first >= landmark->first)) {
    return std::move(parked_.extract(parked).mapped());
  }
  if (marked) return landmark->second->copy();
  marking_ = marking_ || started_;
  started_ = true;
  return start();
}

void DecoderPool::park(Decoder decoder) {
  constexpr std::size_t kMostParked = 16;
  constexpr std::uint64_t kShortestParked = 4096;
  const std::scoped_lock lock(mutex_);
  const std::uint64_t position = decoder->position();
  // Reading the headers of a thousand zip members must not keep a thousand decoders.
  if (position <= kShortestParked && parked_.empty()) {
    started_ = false;
    return;
  }
  parked_.insert_or_assign(position, std::move(decoder));
  if (parked_.size() > kMostParked) {
    const auto first = parked_.begin();
    parked_.erase(first->first == position ? std::next(first) : first);
  }
}

void DecoderPool::passing(const StreamDecoder& decoder) {
  constexpr std::size_t kMostLandmarks = 512;
  const std::scoped_lock lock(mutex_);
  const std::uint64_t last = landmarks_.empty() ? 0 : landmarks_.rbegin()->first;
  if (!marking_ || decoder.position() < last + spacing_) return;
  if (Decoder copy = decoder.copy()) landmarks_.emplace(decoder.position(), std::move(copy));
  if (landmarks_.size() < kMostLandmarks) return;
  spacing_ *= 2;
  bool drop = false;
  std::erase_if(landmarks_, [&](const auto&) { return drop = !drop; });
}

std::uint64_t DecoderPool::count_repeats(std::uint64_t from, std::uint64_t offset,
                                         std::uint64_t end) {
  const std::scoped_lock lock(mutex_);
  repeated_ += std::max(from, std::min(offset, furthest_)) - from;
  furthest_ = std::max(furthest_, end);
  return repeated_;
}

void DecoderPool::clear() {
  const std::scoped_lock lock(mutex_);
  parked_.clear();
  landmarks_.clear();
}

DecoderPool::Decoders::iterator DecoderPool::nearest(Decoders& decoders, std::uint64_t offset) {
  const auto after = decoders.upper_bound(offset);
  return after == decoders.begin() ? decoders.end() : std::prev(after);
}

BytesPtr unpacked_stream(Source compressed, std::uint64_t size, std::unique_ptr<DecoderPool> pool,
                         bool checked) {
  return std::make_shared<UnpackedStream>(std::move(compressed), size, std::move(pool), checked);
}

}  // namespace anyweights
