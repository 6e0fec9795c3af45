#include "io/inflate.h"

#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iterator>
#include <map>
#include <mutex>
#include <new>

#include "core/errors.h"
#include "io/temporary.h"
#include "io/waiting.h"

namespace anyweights {
namespace {

constexpr std::uint64_t kInflateStep = 256 << 10;

enum class Framing : std::uint8_t { raw, gzip };

class Inflater {
 public:
  explicit Inflater(Framing framing) : framing_(framing) {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, framing == Framing::raw ? -MAX_WBITS : kGzipWindow) != Z_OK) {
      throw std::bad_alloc();
    }
  }

  // The copy holds no buffered input, so it is about 40 kB.
  Inflater(const Inflater& other)
      : framing_(other.framing_),
        ended_(other.ended_),
        consumed_(other.consumed_ - other.stream_.avail_in),
        position_(other.position_) {
    if (inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_)) != Z_OK) {
      throw std::bad_alloc();
    }
    stream_.avail_in = 0;
  }

  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  std::uint64_t position() const { return position_; }

  // Fills `out`, unless the stream ends first. Returns how much it gave.
  std::size_t decode(const Source& source, std::span<std::byte> out) {
    StopCheck::run_all();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    while (stream_.avail_out > 0 && !ended_) {
      if (stream_.avail_in == 0) refill(source);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_STREAM_END) {
        ended_ = !start_next_member(source);
      } else if (status == Z_BUF_ERROR) {
        throw cut_short(source.name, "its compressed data ends early");
      } else if (status != Z_OK) {
        const std::string cause = stream_.msg != nullptr ? stream_.msg : "not deflate";
        throw damaged(source.name, "its compressed data is invalid (" + cause + ")");
      }
    }
    const std::size_t given = out.size() - stream_.avail_out;
    position_ += given;
    return given;
  }

 private:
  void refill(const Source& source) {
    input_ = read_string(*source.bytes, consumed_, kInflateStep / 4);
    consumed_ += input_.size();
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(input_.size());
  }

  // Gzip files may be joined end to end.
  bool start_next_member(const Source& source) {
    return framing_ == Framing::gzip &&
           read_string(*source.bytes, consumed_ - stream_.avail_in, 2) == "\x1f\x8b" &&
           inflateReset(&stream_) == Z_OK;
  }

  Framing framing_;
  bool ended_ = false;
  z_stream stream_{};
  std::string input_;
  std::uint64_t consumed_ = 0;
  std::uint64_t position_ = 0;
};

// The decoders of one stream: parked ones, which a read takes, and landmarks, which it copies.
class InflaterPool {
 public:
  explicit InflaterPool(Framing framing) : framing_(framing), marking_(framing == Framing::gzip) {}

  Framing framing() const { return framing_; }

  std::unique_ptr<Inflater> take(std::uint64_t offset) {
    const std::scoped_lock lock(mutex_);
    const auto parked = nearest(parked_, offset);
    const auto landmark = nearest(landmarks_, offset);
    const bool marked = landmark != landmarks_.end();
    if (parked != parked_.end() && (!marked || parked->first >= landmark->first)) {
      return std::move(parked_.extract(parked).mapped());
    }
    if (marked) return std::make_unique<Inflater>(*landmark->second);
    marking_ = marking_ || started_;
    started_ = true;
    return std::make_unique<Inflater>(framing_);
  }

  void park(std::unique_ptr<Inflater> decoder) {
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

  void passing(const Inflater& decoder) {
    constexpr std::size_t kMostLandmarks = 512;
    const std::scoped_lock lock(mutex_);
    const std::uint64_t last = landmarks_.empty() ? 0 : landmarks_.rbegin()->first;
    if (!marking_ || decoder.position() < last + spacing_) return;
    landmarks_.emplace(decoder.position(), std::make_unique<Inflater>(decoder));
    if (landmarks_.size() < kMostLandmarks) return;
    spacing_ *= 2;
    bool drop = false;
    std::erase_if(landmarks_, [&](const auto&) { return drop = !drop; });
  }

  // Counts a read up to `end` whose decoder skips from `from` to `offset`. Returns how much has
  // been skipped, in all, that earlier reads had unpacked already.
  std::uint64_t count_repeats(std::uint64_t from, std::uint64_t offset, std::uint64_t end) {
    const std::scoped_lock lock(mutex_);
    repeated_ += std::max(from, std::min(offset, furthest_)) - from;
    furthest_ = std::max(furthest_, end);
    return repeated_;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    parked_.clear();
    landmarks_.clear();
  }

 private:
  using Decoders = std::map<std::uint64_t, std::unique_ptr<Inflater>>;

  static Decoders::iterator nearest(Decoders& decoders, std::uint64_t offset) {
    const auto after = decoders.upper_bound(offset);
    return after == decoders.begin() ? decoders.end() : std::prev(after);
  }

  std::mutex mutex_;
  Framing framing_;
  bool marking_;
  bool started_ = false;
  std::uint64_t spacing_ = 4 << 20;
  std::uint64_t furthest_ = 0;
  std::uint64_t repeated_ = 0;
  Decoders parked_;
  Decoders landmarks_;
};

class Inflated final : public View {
 public:
  Inflated(Source compressed, std::uint64_t size, std::unique_ptr<InflaterPool> pool, bool checked)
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
    std::unique_ptr<Inflater> decoder = pool_->take(offset);
    const std::uint64_t repeated =
        pool_->count_repeats(decoder->position(), offset, offset + out.size());
    if (repeated > std::max(size() / 8, kAlwaysRepeated) && copy_to_disk()) {
      return copy_->read(offset, out);
    }
    Scratch skipped;
    while (decoder->position() < offset) {
      fill(*decoder, skipped.take(std::min(kInflateStep, offset - decoder->position())));
    }
    for (std::size_t done = 0; done < out.size(); done += kInflateStep) {
      fill(*decoder, out.subspan(done, std::min(kInflateStep, out.size() - done)));
    }
    if (decoder->position() < size()) pool_->park(std::move(decoder));
  }

  void decode_all(Inflater& decoder, std::span<std::byte> out) const {
    if (decoder.decode(compressed_, out) != out.size()) {
      throw damaged(compressed_.name, "it inflates to less than its stated size");
    }
  }

  void fill(Inflater& decoder, std::span<std::byte> out) const {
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
    Inflater decoder(pool_->framing());
    Scratch scratch;
    try {
      for (std::uint64_t at = 0; at < size(); at += kInflateStep) {
        const std::span<std::byte> piece = scratch.take(std::min(kInflateStep, size() - at));
        decode_all(decoder, piece);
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
  std::unique_ptr<InflaterPool> pool_;
  bool checked_;
  mutable std::mutex copying_;
  mutable bool cannot_copy_ = false;
  mutable BytesPtr copy_;
  mutable std::atomic<bool> is_copied_ = false;  // After this, `copy_` needs no lock.
};

}  // namespace

BytesPtr inflate_raw(Source compressed, std::uint64_t size) {
  return std::make_shared<Inflated>(std::move(compressed), size,
                                    std::make_unique<InflaterPool>(Framing::raw), false);
}

BytesPtr inflate_gzip(Source compressed, const UnpackBudget& budget) {
  auto pool = std::make_unique<InflaterPool>(Framing::gzip);
  Inflater decoder(Framing::gzip);
  Scratch skipped;
  while (decoder.decode(compressed, skipped.take(kInflateStep)) == kInflateStep) {
    budget.spend(kInflateStep);
    pool->passing(decoder);
  }
  budget.spend(decoder.position() % kInflateStep);
  return std::make_shared<Inflated>(std::move(compressed), decoder.position(), std::move(pool),
                                    true);
}

}  // namespace anyweights
