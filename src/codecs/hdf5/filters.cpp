// Undoing deflate, shuffle and fletcher32.

#include <fmt/format.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "codecs/hdf5/chunks.h"
#include "codecs/hdf5/file.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/checksum.h"
#include "io/inflate.h"
#include "io/pump.h"
#include "views/joined.h"
#include "views/strided.h"

namespace anyweights::hdf5 {
namespace {

constexpr std::uint64_t kZlibHeaderBytes = 2;

std::uint32_t last_word(const Bytes& bytes) {
  std::uint32_t word = 0;
  bytes.read(bytes.size() - sizeof word, std::as_writable_bytes(std::span(&word, 1)));
  return word;
}

// These give null if the chunk is damaged.
BytesPtr without_fletcher32(const BytesPtr& stored) {
  constexpr std::uint64_t kModulus = 0xFFFF;
  if (stored->size() < kChecksumBytes) return nullptr;
  const BytesPtr content = subrange(stored, 0, stored->size() - kChecksumBytes);
  std::uint64_t sum = 0;
  std::uint64_t sum_of_sums = 0;
  for_each_piece(*content, [&](std::uint64_t, std::span<const std::byte> piece) {
    for (std::size_t at = 0; at < piece.size(); at += 2) {
      sum += std::to_integer<std::uint64_t>(piece[at]) << 8;
      if (at + 1 < piece.size()) sum += std::to_integer<std::uint64_t>(piece[at + 1]);
      sum_of_sums += sum;
    }
    sum %= kModulus;
    sum_of_sums %= kModulus;
  });
  const std::uint32_t expected = last_word(*stored);
  const bool right =
      (expected & 0xFFFF) % kModulus == sum && (expected >> 16) % kModulus == sum_of_sums;
  return right || !kComparesChecksums ? content : nullptr;
}

BytesPtr inflated_in_memory(const Bytes& stored, std::uint64_t size) {
  std::string in = read_string(stored, 0, stored.size());
  std::string out(size, '\0');
  const auto state = std::make_unique_for_overwrite<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_ZLIB;
  state->next_in = reinterpret_cast<std::uint8_t*>(in.data());
  state->avail_in = static_cast<std::uint32_t>(in.size());
  state->next_out = reinterpret_cast<std::uint8_t*>(out.data());
  state->avail_out = static_cast<std::uint32_t>(out.size());
  const bool right = isal_inflate_stateless(state.get()) == ISAL_DECOMP_OK && state->avail_out == 0;
  return right ? own_bytes(std::move(out)) : nullptr;
}

BytesPtr inflated(const std::string& file, const BytesPtr& stored, std::uint64_t size) {
  const std::uint64_t framing = kZlibHeaderBytes + kChecksumBytes;
  if (stored->size() < framing || size / kBestDeflateRatio > stored->size()) return nullptr;
  if (std::max(size, stored->size()) <= kSmallChunk) return inflated_in_memory(*stored, size);
  const BytesPtr content =
      inflate_raw({file, subrange(stored, kZlibHeaderBytes, stored->size() - framing)}, size);
  std::uint32_t adler = 1;
  for_each_piece(*content, [&](std::uint64_t, std::span<const std::byte> piece) {
    adler = isal_adler32(adler, reinterpret_cast<const unsigned char*>(piece.data()), piece.size());
  });
  return adler == __builtin_bswap32(last_word(*stored)) ? content : nullptr;
}

// Shuffling puts the first bytes of all elements first, then the second bytes, and so on.
BytesPtr unshuffled(const BytesPtr& stored, std::uint64_t width) {
  if (width < 2 || width > stored->size()) return stored;
  const std::uint64_t count = stored->size() / width;
  BytesPtr elements = joined({strided(stored, 1, Layout::column_major({count, width})),
                              subrange(stored, count * width, stored->size() % width)});
  if (stored->size() > kSmallChunk) return elements;
  return own_bytes(read_string(*elements, 0, elements->size()));
}

}  // namespace

BytesPtr unfiltered(const Source& file, const ChunkGrid& grid, const Chunk& chunk) {
  std::vector<Filter> applied;
  for (std::size_t i = 0; i < grid.filters.size(); ++i) {
    if ((chunk.skipped >> i & 1) == 0) applied.push_back(grid.filters[i]);
  }
  const auto broken = [&](std::string_view what) {
    return damaged(file.name, fmt::format("the chunk at byte {} {}", grouped(chunk.address), what));
  };
  BytesPtr bytes = subrange(file.bytes, chunk.address, chunk.size);
  while (!applied.empty()) {
    const Filter filter = applied.back();
    applied.pop_back();
    if (filter.id == Filter::shuffle) {
      bytes = unshuffled(bytes, filter.first_parameter);
    } else if (filter.id == Filter::fletcher32) {
      bytes = without_fletcher32(bytes);
      if (!bytes) throw broken("fails its fletcher32 checksum");
    } else {
      const auto checksums =
          static_cast<std::uint64_t>(std::ranges::count(applied, Filter::fletcher32, &Filter::id));
      bytes = inflated(file.name, bytes, grid.chunk_bytes + (checksums * kChecksumBytes));
      if (!bytes) throw broken("does not inflate, or fails its checksum");
    }
  }
  if (bytes->size() != grid.chunk_bytes) throw broken("has the wrong size");
  return bytes;
}

}  // namespace anyweights::hdf5
