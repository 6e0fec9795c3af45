#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "core/bytes.h"

namespace anyweights {

/// Views read their sources in small steps, which stay in cache, unless a source is slow that way.
inline bool wants_bulk_reads(const Bytes& source) {
  const Bytes::Traits traits = source.traits();
  return traits.scattered || traits.remote;
}

/// A view that can only work out whole blocks, such as elements. This class serves reads that
/// begin or end inside one.
class BlockView : public View {
 protected:
  static constexpr std::size_t kLargestBlock = 1024;

  BlockView(BytesPtr source, std::uint64_t size, std::size_t block_bytes)
      : View(std::move(source), size), block_bytes_(block_bytes) {}

  std::size_t block_bytes() const { return block_bytes_; }

 private:
  /// Fills `out`, a whole number of blocks, from block `first`.
  virtual void fetch_blocks(std::uint64_t first, std::span<std::byte> out) const = 0;

  void fetch(std::uint64_t offset, std::span<std::byte> out) const final {
    while (!out.empty()) {
      const std::size_t lead = offset % block_bytes_;
      std::size_t size = out.size() - (out.size() % block_bytes_);
      if (lead == 0 && size > 0) {
        fetch_blocks(offset / block_bytes_, out.first(size));
      } else {
        alignas(float) std::array<std::byte, kLargestBlock> block{};
        fetch_blocks(offset / block_bytes_, std::span(block).first(block_bytes_));
        size = std::min(out.size(), block_bytes_ - lead);
        std::copy_n(&block[lead], size, out.begin());
      }
      offset += size;
      out = out.subspan(size);
    }
  }

  std::size_t block_bytes_;
};

}  // namespace anyweights
