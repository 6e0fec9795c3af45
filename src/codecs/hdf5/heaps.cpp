#include "codecs/hdf5/heaps.h"

#include <algorithm>
#include <iterator>

#include "codecs/hdf5/btree.h"
#include "core/checked.h"
#include "io/checksum.h"

namespace anyweights::hdf5 {
namespace {

constexpr std::string_view kHeap = "a heap";

Fields local_heap_data(File& file, std::uint64_t address) {
  const Widths& widths = file.widths();
  Fields head = file.read(address, 8 + (2 * widths.length) + widths.address, kHeap, "HEAP");
  head.skip(4);
  const std::uint64_t size = head.length();
  head.length();
  return file.read(head.address(), size, kHeap);
}

}  // namespace

LocalHeap::LocalHeap(File& file, std::uint64_t address)
    : file_(file), data_(local_heap_data(file, address)) {}

std::string LocalHeap::text(std::uint64_t offset) {
  data_.seek(offset);
  std::string text = data_.terminated();
  file_.charge(text.size());
  return text;
}

GlobalHeap::Collection GlobalHeap::read_collection(std::uint64_t address) {
  const std::uint64_t head_bytes = padded_to_8(8 + file_.widths().length);
  Fields head = file_.read(address, head_bytes, kHeap, "GCOL");
  head.skip(4);
  Fields all = file_.read(address, head.length(), kHeap);
  all.skip(head_bytes);
  Collection objects;
  while (all.remaining() >= head_bytes) {
    Fields entry = all.part(head_bytes);
    const std::uint64_t index = entry.u16();
    if (index == 0) break;  // The rest is free space.
    entry.skip(6);
    const std::uint64_t size = entry.length();
    objects[index] = all.view(size);
    all.skip(std::min(padded_to_8(size) - size, all.remaining()));
  }
  return objects;
}

std::string GlobalHeap::text(Fields& element) {
  const std::uint64_t size = element.u32();
  const std::uint64_t address = element.address();
  const std::uint64_t index = element.u32();
  if (size == 0) return {};
  if (!collections_.contains(address)) collections_[address] = read_collection(address);
  const std::string& object = collections_[address][index];
  if (object.size() < size) throw file_.broken("a string is missing from its heap");
  file_.charge(size);
  return object.substr(0, size);
}

FractalHeap::FractalHeap(File& file, std::uint64_t address) : file_(file) {
  constexpr std::uint64_t kChecksummedFlag = 2;
  const Widths& widths = file.widths();
  Fields start = file.read(address, 9, kHeap, "FRHP");
  start.skip(1);
  id_bytes_ = start.u16();
  if (start.u16() != 0) throw file.refusal("a compressed group");

  Fields head = file.read_checked(address, 22 + (12 * widths.length) + (3 * widths.address), kHeap);
  head.skip(start.position());
  checksummed_ = (head.u8() & kChecksummedFlag) != 0;
  const std::uint64_t largest_object = head.u32();
  head.length();
  const std::uint64_t huge_tree = head.address();
  head.skip((9 * widths.length) + widths.address);  // Statistics, and free space.
  columns_ = head.u16();
  smallest_block_ = head.length();
  largest_block_ = head.length();
  offset_bytes_ = (head.u16() + 7) / 8;
  length_bytes_ = std::min(width_for(largest_block_ - 1), width_for(largest_object));
  head.skip(2);
  const std::uint64_t root = head.address();
  const std::uint64_t rows = head.u16();
  if (!std::has_single_bit(columns_) || smallest_block_ == 0) {
    throw file.broken("a heap has impossible sizes");
  }

  if (root != kUndefined)
    rows == 0 ? read_direct(root, smallest_block_) : read_indirect(root, rows);
  if (huge_tree == kUndefined) return;
  walk_btree(file, huge_tree, [&](Fields& record) {
    const Extent extent{record.address(), record.length()};
    if (record.remaining() > 0) huge_[record.length()] = extent;
  });
}

void FractalHeap::read_direct(std::uint64_t address, std::uint64_t size) {
  Fields block = file_.read(address, size, kHeap, "FHDB");
  block.skip(1 + file_.widths().address);
  const std::uint64_t offset = block.sized(offset_bytes_);
  const std::uint64_t checksum_at = block.position();
  const std::uint64_t checksum = block.u32();
  block.seek(0);
  std::string& content = blocks_[offset] = block.view(size);
  if (kComparesChecksums && checksummed_ &&
      checksum_of(content.replace(checksum_at, 4, 4, '\0')) != checksum) {
    throw file_.broken("a heap fails its checksum");
  }
}

// Blocks double in size with each row after the second. Those past the largest are tables again.
void FractalHeap::read_indirect(std::uint64_t address, std::uint64_t rows) {
  constexpr std::uint64_t kMostRows = 64;
  if (rows > kMostRows) throw file_.broken("a heap has impossible sizes");
  const std::uint64_t head_bytes = 5 + file_.widths().address + offset_bytes_;
  Fields table = file_.read_checked(
      address, head_bytes + (rows * columns_ * file_.widths().address), kHeap, "FHIB");
  table.seek(head_bytes);
  for (std::uint64_t i = 0; i < rows * columns_; ++i) {
    const std::uint64_t row = i / columns_;
    const std::uint64_t size = smallest_block_ << (std::max<std::uint64_t>(row, 1) - 1);
    const std::uint64_t child = table.address();
    if (child == kUndefined) continue;
    if (size <= largest_block_) {
      read_direct(child, size);
    } else {
      read_indirect(child, row - static_cast<unsigned>(std::countr_zero(columns_)));
    }
  }
}

Fields FractalHeap::object(Fields& record) {
  enum : std::uint8_t { kManaged, kHuge, kTiny };
  Fields id = record.part(id_bytes_);
  const std::uint64_t first = id.u8();
  if (first >> 4 == kTiny) return id.part((first & 0xF) + 1);
  if (first >> 4 == kHuge) {
    const bool direct = id.remaining() >= file_.widths().address + file_.widths().length;
    const Extent extent = direct ? Extent{id.address(), id.length()}
                                 : huge_[id.sized(std::min<std::uint64_t>(id.remaining(), 8))];
    return file_.read(extent.address, extent.size, kHeap);
  }
  const std::uint64_t offset = id.sized(offset_bytes_);
  const std::uint64_t size = id.sized(length_bytes_);
  if (const auto next = blocks_.upper_bound(offset); next != blocks_.begin()) {
    const auto& [start, block] = *std::prev(next);
    if (first >> 4 == kManaged && fits(offset - start, size, block.size())) {
      file_.charge(size);
      return file_.fields_of(block.substr(offset - start, size), kHeap);
    }
  }
  throw file_.broken("a link or an attribute is missing from its heap");
}

}  // namespace anyweights::hdf5
