// The six ways in which a dataset lists its chunks.

#include <algorithm>
#include <numeric>

#include "codecs/hdf5/btree.h"
#include "codecs/hdf5/chunks.h"
#include "core/checked.h"
#include "views/affine.h"

namespace anyweights::hdf5 {
namespace {

constexpr std::string_view kIndex = "a chunk index";
constexpr std::uint64_t kBlockPrefix = 6;  // A signature, a version and a type.
constexpr std::uint64_t kMostBits = 32;

class IndexReader {
 public:
  IndexReader(File& file, const ChunkIndex& index, ChunkGrid& grid)
      : file_(file),
        index_(index),
        grid_(grid),
        counts_(count_blocks(grid.space.shape, grid.chunk_shape)),
        most_counts_(count_blocks(grid.space.largest, grid.chunk_shape)),
        axes_(counts_.size()) {
    std::iota(axes_.begin(), axes_.end(), 0);
    std::ranges::stable_partition(
        axes_, [&](std::size_t axis) { return grid.space.largest[axis] == kUndefined; });
  }

  void read() {
    switch (index_.kind) {
      case ChunkIndex::Kind::old_btree: return read_old_btree();
      case ChunkIndex::Kind::single: return add(Shape(counts_.size()), index_.root);
      case ChunkIndex::Kind::implicit: return read_implicit();
      case ChunkIndex::Kind::fixed: return read_fixed_array();
      case ChunkIndex::Kind::extensible: return read_extensible_array();
      case ChunkIndex::Kind::btree: return read_btree();
    }
  }

 private:
  // A dataset that has shrunk may still list chunks that lie outside it.
  void add(const Shape& cell, Chunk chunk) {
    if (chunk.address == kUndefined) return;
    for (std::size_t axis = 0; axis < cell.size(); ++axis) {
      if (cell[axis] >= counts_[axis]) return;
      chunk.place = (chunk.place * counts_[axis]) + cell[axis];
      const bool overhangs = cell[axis] == grid_.space.shape[axis] / grid_.chunk_shape[axis];
      if (overhangs && index_.plain_edges) chunk.skipped = ~0U;
    }
    if (!fits(chunk.address, chunk.size, file_.source().bytes->size())) {
      throw file_.broken("a chunk lies past its end");
    }
    grid_.chunks.push_back(chunk);
  }

  // Arrays number the cells of the largest grid, with the unlimited axis outermost.
  Shape cell_of(std::uint64_t number) const {
    Shape cell(axes_.size());
    for (std::size_t i = axes_.size() - 1; i > 0; --i) {
      cell[axes_[i]] = number % most_counts_[axes_[i]];
      number /= most_counts_[axes_[i]];
    }
    cell[axes_[0]] = number;
    return cell;
  }

  // An address, and for a filtered chunk a size and a mask in the rest of the `size` bytes.
  Chunk read_entry(Fields& fields, std::uint64_t size) const {
    Chunk chunk{.address = fields.address(), .size = grid_.chunk_bytes};
    if (size == file_.widths().address) return chunk;
    chunk.size = fields.sized(size - file_.widths().address - sizeof chunk.skipped);
    chunk.skipped = fields.number<std::uint32_t>();
    return chunk;
  }

  void read_old_btree() {
    const auto visit = [&](Fields& key, std::uint64_t address, std::uint64_t entry) {
      const Chunk chunk{0, address, key.u32(), key.number<std::uint32_t>(), entry};
      Shape cell;
      for (const std::uint64_t extent : grid_.chunk_shape) {
        const std::uint64_t start = key.sized(8);
        if (start % extent != 0) throw file_.broken("a chunk lies off the grid");
        cell.push_back(start / extent);
      }
      add(cell, chunk);
    };
    walk_old_btree(file_, index_.root.address, old_key_bytes(grid_), visit);
  }

  void read_btree() {
    walk_btree(file_, index_.root.address, [&](Fields& record) {
      const Chunk chunk = read_entry(record, record.remaining() - (8 * counts_.size()));
      Shape cell(counts_.size());
      for (std::uint64_t& place : cell) place = record.sized(8);
      add(cell, chunk);
    });
  }

  void read_implicit() {
    const std::uint64_t size = grid_.chunk_bytes;
    const Checked total = checked_multiply(element_count(most_counts_), size);
    const std::uint64_t count =
        file_.range(index_.root.address, total.value_or(kUndefined), "a chunk")->size() / size;
    file_.charge(count * sizeof(Chunk));
    for (std::uint64_t i = 0; i < count; ++i) {
      add(cell_of(i), {0, index_.root.address + (i * size), size});
    }
  }

  void read_entries(Fields& block, std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t i = 0; i < count; ++i) {
      add(cell_of(first + i), read_entry(block, entry_bytes_));
    }
  }

  std::uint64_t pages_in(std::uint64_t count) const {
    return count > page_entries_ ? ((count - 1) / page_entries_) + 1 : 0;
  }

  // The `count` entries of a data block lie after its head, or if they are many, in pages after
  // its checksum. `written` has a bit for each page, from `first_bit` on; if empty, all are there.
  void read_data_block(std::uint64_t address, std::string_view signature, std::uint64_t head_bytes,
                       std::uint64_t first, std::uint64_t count, std::string_view written,
                       std::uint64_t first_bit) {
    if (address == kUndefined) return;
    const std::uint64_t pages = pages_in(count);
    const std::uint64_t inside = pages == 0 ? count : 0;
    Fields block =
        file_.read_checked(address, head_bytes + (inside * entry_bytes_), kIndex, signature);
    block.seek(head_bytes);
    read_entries(block, first, inside);
    for (std::uint64_t page = 0; page < pages; ++page) {
      const std::uint64_t bit = first_bit + page;
      if (!written.empty() && (written[bit / 8] & (0x80 >> (bit % 8))) == 0) continue;
      const std::uint64_t before = page * page_entries_;
      const std::uint64_t entries = std::min(page_entries_, count - before);
      const std::uint64_t offset =
          head_bytes + (before * entry_bytes_) + ((page + 1) * kChecksumBytes);
      Fields content = file_.read_checked(address + offset, entries * entry_bytes_, kIndex);
      read_entries(content, first + before, entries);
    }
  }

  void set_page_bits(std::uint64_t bits) {
    if (bits > kMostBits) throw file_.broken("a chunk index has impossible sizes");
    page_entries_ = std::uint64_t{1} << bits;
  }

  void read_fixed_array() {
    const Widths& widths = file_.widths();
    Fields head = file_.read_checked(
        index_.root.address, kBlockPrefix + 2 + widths.length + widths.address, kIndex, "FAHD");
    head.seek(kBlockPrefix);
    entry_bytes_ = head.u8();
    set_page_bits(head.u8());
    const std::uint64_t count = head.length();
    const std::uint64_t address = head.address();
    if (count != element_count(most_counts_)) throw file_.broken("its chunk index is too short");
    if (address == kUndefined) return;
    const std::uint64_t bitmap_at = kBlockPrefix + widths.address;
    const std::uint64_t bitmap_bytes = (pages_in(count) + 7) / 8;
    Fields bitmap = file_.read(address + bitmap_at, bitmap_bytes, kIndex);
    read_data_block(address, "FADB", bitmap_at + bitmap_bytes, 0, count, bitmap.view(bitmap_bytes),
                    0);
  }

  // After a few entries of its own, the root leads to generations of data blocks, whose number and
  // size double by turns. It lists the blocks of the first generations, and a table for each other.
  void read_extensible_array() {
    const Widths& widths = file_.widths();
    Fields head = file_.read_checked(index_.root.address, 12 + (6 * widths.length) + widths.address,
                                     kIndex, "EAHD");
    head.seek(kBlockPrefix);
    entry_bytes_ = head.u8();
    const std::uint64_t bits = head.u8();
    const std::uint64_t own_entries = head.u8();
    const std::uint64_t least_entries = head.u8();
    const std::uint64_t least_blocks = head.u8();
    set_page_bits(head.u8());
    head.skip(6 * widths.length);
    const std::uint64_t address = head.address();
    const std::uint64_t generations =
        bits + 1 - static_cast<unsigned>(std::countr_zero(least_entries));
    const std::uint64_t listed = 2 * static_cast<unsigned>(std::countr_zero(least_blocks));
    if (!std::has_single_bit(least_entries) || !std::has_single_bit(least_blocks) ||
        generations > 2 * kMostBits || generations < listed) {
      throw file_.broken("a chunk index has impossible sizes");
    }
    if (address == kUndefined) return;

    const std::uint64_t root_head = kBlockPrefix + widths.address;
    const std::uint64_t block_head = root_head + ((bits + 7) / 8);
    const std::uint64_t pointers = (2 * (least_blocks - 1)) + generations - listed;
    Fields root = file_.read_checked(
        address, root_head + (own_entries * entry_bytes_) + (pointers * widths.address), kIndex,
        "EAIB");
    root.seek(root_head);
    read_entries(root, 0, own_entries);
    std::uint64_t next = own_entries;
    for (std::uint64_t generation = 0; generation < generations; ++generation) {
      const std::uint64_t blocks = std::uint64_t{1} << (generation / 2);
      const std::uint64_t count = least_entries << ((generation + 1) / 2);
      const auto read_blocks = [&](Fields& addresses, std::string_view written) {
        for (std::uint64_t i = 0; i < blocks; ++i) {
          read_data_block(addresses.address(), "EADB", block_head, next + (i * count), count,
                          written, i * pages_in(count));
        }
      };
      if (generation < listed) {
        read_blocks(root, {});
      } else if (const std::uint64_t table_address = root.address(); table_address != kUndefined) {
        const std::uint64_t bitmap_bytes = blocks * ((pages_in(count) + 7) / 8);
        Fields table = file_.read_checked(
            table_address, block_head + bitmap_bytes + (blocks * widths.address), kIndex, "EASB");
        table.seek(block_head);
        read_blocks(table, std::string(table.view(bitmap_bytes)));
      }
      next += blocks * count;
    }
  }

  File& file_;
  const ChunkIndex& index_;
  ChunkGrid& grid_;
  Shape counts_;
  Shape most_counts_;
  std::vector<std::size_t> axes_;
  std::uint64_t entry_bytes_ = 0;
  std::uint64_t page_entries_ = 1;
};

}  // namespace

void read_chunk_index(File& file, const ChunkIndex& index, ChunkGrid& grid) {
  IndexReader(file, index, grid).read();
  std::ranges::sort(grid.chunks, {}, &Chunk::place);
  if (std::ranges::adjacent_find(grid.chunks, {}, &Chunk::place) != grid.chunks.end()) {
    throw file.broken("a chunk is listed twice");
  }
}

}  // namespace anyweights::hdf5
