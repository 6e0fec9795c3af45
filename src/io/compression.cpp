#include "io/compression.h"

#include <bzlib.h>
#include <fmt/format.h>
#include <lz4frame.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <array>
#include <new>

#include "core/errors.h"
#include "core/text.h"
#include "io/inflate.h"
#include "io/spool.h"
#include "io/waiting.h"
#include "io/zstd.h"

namespace anyweights {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kUnpackStep = 256 << 10;
constexpr std::size_t kMagicBytes = 32;
constexpr std::string_view kGzipMagic = "\x1f\x8b\x08";

// "ZF", then a length in hexadecimal that spaces pad to this size (or one more), then zlib.
constexpr std::string_view kOldJoblibMagic = "ZF0x";
constexpr std::size_t kOldJoblibHeaderBytes = 21;

struct Step {
  enum class Status : std::uint8_t { going, ended, invalid, too_large };
  std::size_t consumed;
  std::size_t produced;
  Status status;
};

using enum Step::Status;

class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  virtual Step step(std::span<char> in, std::span<std::byte> out) = 0;
};

// zlib, bzip2 and liblzma drive their streams alike.
template <class Stream, class Run>
Step drive(Stream& stream, std::span<char> in, std::span<std::byte> out, const Run& run) {
  stream.next_in = reinterpret_cast<decltype(stream.next_in)>(in.data());
  stream.avail_in = static_cast<decltype(stream.avail_in)>(in.size());
  stream.next_out = reinterpret_cast<decltype(stream.next_out)>(out.data());
  stream.avail_out = static_cast<decltype(stream.avail_out)>(out.size());
  const Step::Status status = run();
  return {in.size() - stream.avail_in, out.size() - stream.avail_out, status};
}

class Zlib final : public Decoder {
 public:
  Zlib() {
    if (inflateInit(&stream_) != Z_OK) throw std::bad_alloc();
  }
  ~Zlib() override { inflateEnd(&stream_); }

  Step step(std::span<char> in, std::span<std::byte> out) override {
    return drive(stream_, in, out, [this] {
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_STREAM_END) return ended;
      return status == Z_OK || status == Z_BUF_ERROR ? going : invalid;
    });
  }

 private:
  z_stream stream_{};
};

class Bzip2 final : public Decoder {
 public:
  Bzip2() {
    if (BZ2_bzDecompressInit(&stream_, 0, 0) != BZ_OK) throw std::bad_alloc();
  }
  ~Bzip2() override { BZ2_bzDecompressEnd(&stream_); }

  Step step(std::span<char> in, std::span<std::byte> out) override {
    return drive(stream_, in, out, [this] {
      const int status = BZ2_bzDecompress(&stream_);
      if (status == BZ_STREAM_END) return ended;
      return status == BZ_OK ? going : invalid;
    });
  }

 private:
  bz_stream stream_{};
};

class Lzma final : public Decoder {
 public:
  Lzma() {
    constexpr std::uint64_t kMostMemory = 256 << 20;  // The highest preset needs 65 MiB.
    if (lzma_auto_decoder(&stream_, kMostMemory, 0) != LZMA_OK) throw std::bad_alloc();
  }
  ~Lzma() override { lzma_end(&stream_); }

  Step step(std::span<char> in, std::span<std::byte> out) override {
    return drive(stream_, in, out, [this] {
      const lzma_ret status = lzma_code(&stream_, LZMA_RUN);
      if (status == LZMA_STREAM_END) return ended;
      if (status == LZMA_MEMLIMIT_ERROR) return too_large;
      return status == LZMA_OK || status == LZMA_BUF_ERROR ? going : invalid;
    });
  }

 private:
  lzma_stream stream_{};
};

class Lz4 final : public Decoder {
 public:
  Lz4() {
    if (LZ4F_createDecompressionContext(&context_, LZ4F_VERSION) != 0) throw std::bad_alloc();
  }
  ~Lz4() override { LZ4F_freeDecompressionContext(context_); }

  Step step(std::span<char> in, std::span<std::byte> out) override {
    Step done{in.size(), out.size(), going};
    const std::size_t wanted =
        LZ4F_decompress(context_, out.data(), &done.produced, in.data(), &done.consumed, nullptr);
    if (LZ4F_isError(wanted) != 0) return {0, 0, invalid};
    if (wanted == 0) done.status = ended;
    return done;
  }

 private:
  LZ4F_dctx* context_ = nullptr;
};

class Zstd final : public Decoder {
 public:
  Zstd() {
    if (context_ == nullptr) throw std::bad_alloc();
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  Step step(std::span<char> in, std::span<std::byte> out) override {
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const std::size_t wanted = ZSTD_decompressStream(context_, &output, &input);
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_frameParameter_windowTooLarge)
      return {0, 0, too_large};
    if (ZSTD_isError(wanted) != 0) return {0, 0, invalid};
    return {input.pos, output.pos, wanted == 0 ? ended : going};
  }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

struct Method {
  std::string_view name;
  std::string_view magic;
  std::unique_ptr<Decoder> (*start)();
  /// The stream has a checksum if one of these bits is set in this byte of it.
  std::size_t flags_at = 0;
  unsigned char checksum_flags = 0xFF;
};

template <class Kind>
std::unique_ptr<Decoder> start() {
  return std::make_unique<Kind>();
}

constexpr auto kMethods = std::to_array<Method>({
    {"zlib", "\x78\x01", start<Zlib>},
    {"zlib", "x^", start<Zlib>},
    {"zlib", "\x78\x9c", start<Zlib>},
    {"zlib", "\x78\xda", start<Zlib>},
    {"bzip2", "BZh", start<Bzip2>},
    {"xz", "\xfd\x37zXZ\0"sv, start<Lzma>, 7, 0x0F},
    {"lzma", "\x5d\0\0"sv, start<Lzma>, 0, 0},
    {"lz4", "\x04\x22\x4d\x18", start<Lz4>, 4, 0x14},
    {"zstd", kZstdMagic, start<Zstd>, 4, 0x04},
});

const Method* method_of(std::string_view head) {
  const auto* method = std::ranges::find_if(
      kMethods, [&](const Method& known) { return head.starts_with(known.magic); });
  return method != kMethods.end() ? method : nullptr;
}

std::size_t stream_start(std::string_view head) {
  if (!head.starts_with(kOldJoblibMagic)) return 0;
  return std::min(head.find_first_not_of(' ', kOldJoblibHeaderBytes), head.size());
}

// Returns where the stream that starts at `position` ends.
std::uint64_t unpack(const Source& source, std::uint64_t position, const Method& method,
                     const Limits& limits, const UnpackBudget& budget, Spool& spool) {
  const std::unique_ptr<Decoder> decoder = method.start();
  Scratch scratch;
  const std::span<std::byte> out = scratch.take(kUnpackStep);
  std::string input;
  std::span<char> in;
  while (true) {
    StopCheck::run_all();
    if (in.empty()) {
      input = read_string(*source.bytes, position, kUnpackStep);
      in = input;
    }
    const auto [consumed, produced, status] = decoder->step(in, out);
    if (status == invalid) {
      throw damaged(source.name, fmt::format("its {} data is invalid", method.name));
    }
    if (status == too_large) {
      throw unsupported(source.name, "was compressed with a very large window", "unpack it first.");
    }
    if (spool.size() + produced > limits.expanded_bytes) {
      throw over_limit(source.name, "it unpacks to over " + human_bytes(limits.expanded_bytes),
                       limits, &Limits::expanded_bytes);
    }
    budget.spend(produced);
    spool.append(out.first(produced));
    in = in.subspan(consumed);
    position += consumed;
    if (status == ended) return position;
    if (consumed + produced == 0) throw cut_short(source.name, "its compressed data ends early");
  }
}

}  // namespace

std::optional<std::string_view> compression_of(std::string_view head) {
  if (head.starts_with(kGzipMagic)) return "gzip";
  if (head.starts_with(kOldJoblibMagic)) return "ZF";
  const Method* method = method_of(head);
  return method != nullptr ? std::optional(method->name) : std::nullopt;
}

Source decompress(const Source& source, const Limits& limits, const UnpackBudget& around) {
  const UnpackBudget budget = around.entering(source, limits);
  std::string head = read_string(*source.bytes, 0, kMagicBytes);
  if (head.starts_with(kGzipMagic)) return {source.name, inflate_gzip(source, budget)};

  Spool spool(source.name);
  bool checksummed = true;
  std::uint64_t position = stream_start(head);
  head = read_string(*source.bytes, position, kMagicBytes);
  const Method* method = method_of(head);
  if (method == nullptr) throw damaged(source.name, "it does not start as compressed data does");
  // Streams may be joined end to end, as parallel compressors write them.
  while (method != nullptr) {
    position = unpack(source, position, *method, limits, budget, spool);
    checksummed = checksummed && (head[method->flags_at] & method->checksum_flags) != 0;
    head = read_string(*source.bytes, position, kMagicBytes);
    method = method_of(head);
  }
  return {source.name, std::move(spool).finish(checksummed)};
}

}  // namespace anyweights
