// Datasets that are stored as a grid of equal boxes, each filtered on its own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codecs/hdf5/types.h"

namespace anyweights::hdf5 {

struct Filter {
  enum Id : std::uint8_t { deflate = 1, shuffle = 2, fletcher32 = 3 };

  std::uint64_t id = 0;
  std::uint64_t first_parameter = 0;
};

struct Chunk {
  std::uint64_t place = 0;  ///< In the grid, row-major.
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t skipped = 0;         ///< A bit for each filter that was not applied to it.
  std::uint64_t entry = kUndefined;  ///< The address of its key, if it is in a version 1 B-tree.
};

struct ChunkGrid {
  Space space;
  Shape chunk_shape;  ///< Chunks at the edges are stored at this size too.
  std::uint64_t element_bytes = 0;
  std::uint64_t chunk_bytes = 0;
  std::vector<Filter> filters{};  ///< In the order in which they were applied.
  std::vector<Chunk> chunks{};    ///< Sorted by place. Those never written are left out.
};

/// A key of a version 1 B-tree: a size, the skipped filters, and an offset for each axis and one
/// more.
inline std::uint64_t old_key_bytes(const ChunkGrid& grid) {
  return 8 * (grid.chunk_shape.size() + 2);
}

/// How a layout message says that the chunks are to be found.
struct ChunkIndex {
  enum class Kind : std::uint8_t { old_btree, single, implicit, fixed, extensible, btree };

  Kind kind = Kind::old_btree;
  Chunk root;                ///< The index, or the single chunk.
  bool plain_edges = false;  ///< Chunks that reach past the edge are not filtered.
};

/// Sets `grid.chunks`, each of which lies within the file.
void read_chunk_index(File& file, const ChunkIndex& index, ChunkGrid& grid);

/// The dense array. `fill` is one element, which stands wherever there is no chunk.
BytesPtr from_chunks(Source file, ChunkGrid grid, std::string fill);

/// One chunk with its filters undone and its checksums compared. Those of up to `kSmallChunk`
/// bytes are decoded in memory, and larger ones as they are read.
BytesPtr unfiltered(const Source& file, const ChunkGrid& grid, const Chunk& chunk);
constexpr std::uint64_t kSmallChunk = 8 << 20;

}  // namespace anyweights::hdf5
