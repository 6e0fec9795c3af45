#include "io/inflate.h"

#include <zlib.h>

#include <new>

#include "core/errors.h"
#include "io/unpacked_stream.h"
#include "io/waiting.h"

namespace anyweights {
namespace {

enum class Framing : std::uint8_t { raw, gzip };

class Inflater final : public StreamDecoder {
 public:
  explicit Inflater(Framing framing) : framing_(framing) {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, framing == Framing::raw ? -MAX_WBITS : kGzipWindow) != Z_OK) {
      throw std::bad_alloc();
    }
  }

  // The copy holds no buffered input, so it is about 40 kB.
  Inflater(const Inflater& other)
      : StreamDecoder(),
        framing_(other.framing_),
        ended_(other.ended_),
        consumed_(other.consumed_ - other.stream_.avail_in),
        position_(other.position_) {
    if (inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_)) != Z_OK) {
      throw std::bad_alloc();
    }
    stream_.avail_in = 0;
  }

  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() override { inflateEnd(&stream_); }

  std::uint64_t position() const override { return position_; }
  DecoderPool::Decoder copy() const override { return std::make_unique<Inflater>(*this); }

  std::size_t decode(const Source& source, std::span<std::byte> out) override {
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
    input_ = read_string(*source.bytes, consumed_, kDecodeStep / 4);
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

template <Framing framing>
DecoderPool::Decoder start_inflater() {
  return std::make_unique<Inflater>(framing);
}

}  // namespace

BytesPtr inflate_raw(Source compressed, std::uint64_t size) {
  return unpacked_stream(std::move(compressed), size,
                         std::make_unique<DecoderPool>(start_inflater<Framing::raw>, false), false);
}

BytesPtr inflate_gzip(Source compressed, const UnpackBudget& budget) {
  auto pool = std::make_unique<DecoderPool>(start_inflater<Framing::gzip>, true);
  Inflater decoder(Framing::gzip);
  Scratch skipped;
  while (decoder.decode(compressed, skipped.take(kDecodeStep)) == kDecodeStep) {
    budget.spend(kDecodeStep);
    pool->passing(decoder);
  }
  budget.spend(decoder.position() % kDecodeStep);
  return unpacked_stream(std::move(compressed), decoder.position(), std::move(pool), true);
}

}  // namespace anyweights
