#include "io/zstd.h"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <new>

#include "core/errors.h"
#include "core/text.h"
#include "io/unpacked_stream.h"
#include "io/waiting.h"

namespace anyweights {
namespace {

class ZstdDecoder final : public StreamDecoder {
 public:
  ZstdDecoder() {
    if (context_ == nullptr) throw std::bad_alloc();
    ++alive();
  }
  ~ZstdDecoder() override {
    ZSTD_freeDCtx(context_);
    --alive();
  }

  std::uint64_t position() const override { return position_; }

  // An array that is cut into columns is read from all of its chunks in turn, and each decoder
  // holds a window of a megabyte or two.
  bool is_one_too_many() const override {
    constexpr int kMostAlive = 64;
    return position_ == 0 && alive() > kMostAlive;
  }

  std::size_t decode(const Source& source, std::span<std::byte> out) override {
    StopCheck::run_all();
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    while (output.pos < output.size && !ended_) {
      if (input_.pos == input_.size) refill(source);
      const std::size_t before = output.pos;
      const std::size_t status = ZSTD_decompressStream(context_, &output, &input_);
      if (ZSTD_isError(status) != 0) {
        throw damaged(source.name, "its compressed data is invalid (" +
                                       lowercase(ZSTD_getErrorName(status)) + ")");
      }
      ended_ = status == 0;
      if (!ended_ && input_.size == 0 && output.pos == before)
        throw cut_short(source.name, "its compressed data ends early");
    }
    position_ += output.pos;
    return output.pos;
  }

  void finish(const Source& source) override {
    if (std::array<std::byte, 1> more{}; decode(source, more) > 0)
      throw damaged(source.name, "it inflates to more than its stated size");
  }

 private:
  static std::atomic<int>& alive() {
    static std::atomic<int> count = 0;
    return count;
  }

  void refill(const Source& source) {
    constexpr std::uint64_t kRemoteStep = 2 << 20;  // From a server, each read is a request.
    const std::uint64_t step = source.bytes->traits().remote ? kRemoteStep : 2 * kDecodeStep;
    const std::span<std::byte> bytes =
        scratch_.take(std::min(step, source.bytes->size() - consumed_));
    source.bytes->read(consumed_, bytes);
    consumed_ += bytes.size();
    input_ = {bytes.data(), bytes.size(), 0};
  }

  ZSTD_DCtx* context_ = ZSTD_createDCtx();
  Scratch scratch_;
  ZSTD_inBuffer input_{};
  std::uint64_t consumed_ = 0;
  std::uint64_t position_ = 0;
  bool ended_ = false;
};

}  // namespace

BytesPtr zstd_frame(Source compressed, std::uint64_t size, bool has_checksum) {
  const auto start = []() -> DecoderPool::Decoder { return std::make_unique<ZstdDecoder>(); };
  return unpacked_stream(std::move(compressed), size, std::make_unique<DecoderPool>(start, false),
                         has_checksum);
}

std::string zstd_content(const Source& compressed, std::uint64_t most) {
  constexpr std::size_t kStep = 16 << 10;
  ZstdDecoder decoder;
  std::string content;
  while (content.size() == decoder.position()) {
    if (content.size() > most)
      throw damaged(compressed.name, "it unpacks to more than " + human_bytes(most));
    content.resize(content.size() + kStep);
    decoder.decode(compressed, std::as_writable_bytes(std::span(content)).last(kStep));
  }
  content.resize(decoder.position());
  return content;
}

}  // namespace anyweights
