#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "formats/gguf/gguf.h"
#include "views/elementwise.h"

namespace anyweights::gguf {
namespace {

// The 16-bit words of a block, which stand together. All else in it is bytes.
struct Words {
  DType dtype;
  std::size_t offset;
  std::size_t count;
};

using enum DType;

constexpr auto kWords = std::to_array<Words>({
    {Q4_0, 0, 1},
    {Q4_1, 0, 2},
    {Q5_0, 0, 1},
    {Q5_1, 0, 2},
    {Q8_0, 0, 1},
    {Q2_K, 80, 2},
    {Q3_K, 108, 1},
    {Q4_K, 0, 2},
    {Q5_K, 0, 2},
    {Q6_K, 208, 1},
    {IQ4_NL, 0, 1},
    {IQ4_XS, 0, 2},
    {TQ1_0, 52, 1},
    {TQ2_0, 64, 1},
    {MXFP4, 0, 0},
    {NVFP4, 0, 0},
});

}  // namespace

BytesPtr from_big_endian(const Source& data, DType dtype) {
  if (info(dtype).kind != DTypeInfo::Kind::quantized) return byte_swapped(data.bytes, dtype);
  const auto* words = std::ranges::find(kWords, dtype, &Words::dtype);
  if (words == kWords.end()) {
    return absent_bytes(data.bytes->size(),
                        unsupported(data.name,
                                    fmt::format("is big-endian, for which {} has no agreed layout",
                                                info(dtype).name),
                                    "use the little-endian release of the model."));
  }
  return changed_both_ways(data.bytes, dtype, [words](std::span<std::byte> blocks) {
    const std::size_t block_bytes = info(words->dtype).block_bytes;
    for (std::size_t at = words->offset; at < blocks.size(); at += block_bytes) {
      for (std::size_t i = at; i < at + (2 * words->count); i += 2) {
        std::swap(blocks[i], blocks[i + 1]);
      }
    }
  });
}

}  // namespace anyweights::gguf
