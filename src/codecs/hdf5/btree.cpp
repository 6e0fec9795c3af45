#include "codecs/hdf5/btree.h"

#include <optional>
#include <vector>

#include "io/prefetch.h"

namespace anyweights::hdf5 {
namespace {

constexpr std::string_view kNode = "a B-tree node";

void prefetch_children(const File& file, Fields entries, std::uint64_t key_bytes) {
  std::vector<std::uint64_t> children;
  while (entries.remaining() > 0) {
    entries.skip(key_bytes);
    children.push_back(entries.address());
  }
  prefetch(children.size(),
           [&](std::size_t i) { read_string(*file.source().bytes, children[i], 1); });
}

void walk_old_node(File& file, std::uint64_t address, std::optional<std::uint64_t> wanted_level,
                   std::uint64_t key_bytes, const VisitEntry& visit) {
  const std::uint64_t head_bytes = 8 + (2 * file.widths().address);
  Fields head = file.read(address, head_bytes, kNode, "TREE");
  const bool is_of_group = head.u8() == 0;  // The leaves of any other point to values.
  const std::uint64_t level = head.u8();
  const std::uint64_t count = head.u16();
  if (wanted_level && level != *wanted_level) throw file.broken("a B-tree node is out of place");
  Fields entries =
      file.read(address + head_bytes, count * (key_bytes + file.widths().address), kNode);
  if (file.is_on_server() && (is_of_group || level > 0))
    prefetch_children(file, entries, key_bytes);
  while (entries.remaining() > 0) {
    const std::uint64_t entry = address + head_bytes + entries.position();
    Fields key = entries.part(key_bytes);
    if (level == 0) {
      visit(key, entries.address(), entry);
    } else {
      walk_old_node(file, entries.address(), level - 1, key_bytes, visit);
    }
  }
}

class Btree {
 public:
  // The widths of the counts in a pointer to a child follow from how many records could fit.
  Btree(File& file, std::uint64_t node_bytes, std::uint64_t record_bytes, std::uint64_t depth)
      : file_(file), record_bytes_(record_bytes) {
    constexpr std::uint64_t kOverhead = 10;
    constexpr std::uint64_t kDeepest = 64;
    if (record_bytes == 0 || node_bytes < kOverhead || depth > kDeepest) {
      throw file.broken("a B-tree has impossible sizes");
    }
    std::uint64_t most_below = (node_bytes - kOverhead) / record_bytes;
    count_bytes_ = width_for(most_below);
    for (std::uint64_t level = 1; level <= depth; ++level) {
      const std::uint64_t pointer = pointer_bytes(level);
      const std::uint64_t most = (node_bytes - kOverhead - pointer) / (record_bytes + pointer);
      most_below = ((most + 1) * most_below) + most;
      total_bytes_.push_back(width_for(most_below));
    }
  }

  void walk(std::uint64_t address, std::uint64_t count, std::uint64_t level,
            const std::function<void(Fields&)>& visit) {
    const std::uint64_t pointers = level == 0 ? 0 : count + 1;
    const std::uint64_t size =
        6 + (count * record_bytes_) + (level == 0 ? 0 : pointers * pointer_bytes(level));
    Fields node = file_.read_checked(address, size, kNode, level == 0 ? "BTLF" : "BTIN");
    node.skip(2);
    for (std::uint64_t i = 0; i < count; ++i) {
      Fields record = node.part(record_bytes_);
      visit(record);
    }
    for (std::uint64_t i = 0; i < pointers; ++i) {
      const std::uint64_t child = node.address();
      walk(child, node.sized(count_bytes_), level - 1, visit);
      node.skip(total_bytes_[level - 1]);
    }
  }

 private:
  std::uint64_t pointer_bytes(std::uint64_t level) const {
    return file_.widths().address + count_bytes_ + total_bytes_[level - 1];
  }

  File& file_;
  std::uint64_t record_bytes_;
  std::uint64_t count_bytes_ = 0;
  std::vector<std::uint64_t> total_bytes_ = {0};  // By level. Leaves have no total.
};

}  // namespace

void walk_old_btree(File& file, std::uint64_t address, std::uint64_t key_bytes,
                    const VisitEntry& visit) {
  walk_old_node(file, address, std::nullopt, key_bytes, visit);
}

void walk_btree(File& file, std::uint64_t address, const std::function<void(Fields&)>& visit) {
  const Widths& widths = file.widths();
  Fields head = file.read_checked(address, 18 + widths.address + widths.length, kNode, "BTHD");
  head.skip(2);
  const std::uint64_t node_bytes = head.u32();
  const std::uint64_t record_bytes = head.u16();
  const std::uint64_t depth = head.u16();
  head.skip(2);
  const std::uint64_t root = head.address();
  if (root == kUndefined) return;
  Btree(file, node_bytes, record_bytes, depth).walk(root, head.u16(), depth, visit);
}

}  // namespace anyweights::hdf5
