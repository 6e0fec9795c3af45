#include "io/remote/read_ahead.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <iterator>
#include <vector>

namespace anyweights::remote {
namespace {

constexpr std::uint64_t kLargestSmallRead = 256 << 10;
constexpr std::uint64_t kSmallestBlock = 16 << 10;
constexpr std::uint64_t kLargestBlock = 4 << 20;
constexpr std::uint64_t kGrowth = 4;            // From block to block, while a parser goes on.
constexpr std::uint64_t kWidestGap = 64 << 10;  // That still counts as going on.
constexpr std::uint64_t kLargestTrailer = 64;   // What a format reads first at the end of a file.
constexpr std::uint64_t kEnding = 1 << 20;      // Where the directory that it points to may start.
constexpr std::uint64_t kBudget = 32 << 20;
constexpr std::size_t kMostTraces = 8192;

}  // namespace

struct ReadAhead::Block {
  Block(const ReadAhead* reader, std::uint64_t from, std::uint64_t to)
      : owner(reader), begin(from), end(to) {}

  const ReadAhead* owner;
  std::uint64_t begin;
  std::uint64_t end;
  std::mutex filling;  // Threads that want the same bytes wait for one request.
  std::vector<std::byte> data;
};

// Keeps the latest blocks of all files alive.
class ReadAhead::Shelf {
 public:
  static Shelf& get() {
    static Shelf& shelf = *new Shelf;  // Never destroyed, since a file may outlive `main`.
    return shelf;
  }

  void keep(std::shared_ptr<Block> block) {
    const std::scoped_lock lock(mutex_);
    bytes_ += cost_of(*block);
    blocks_.push_back(std::move(block));
    for (; bytes_ > kBudget; blocks_.pop_front()) bytes_ -= cost_of(*blocks_.front());
  }

  void drop_all_of(const ReadAhead* owner) {
    const std::scoped_lock lock(mutex_);
    for (const auto& block : blocks_) bytes_ -= block->owner == owner ? cost_of(*block) : 0;
    std::erase_if(blocks_, [&](const auto& block) { return block->owner == owner; });
  }

 private:
  static std::uint64_t cost_of(const Block& block) {
    return std::max(block.end - block.begin, kSmallestBlock);
  }

  std::mutex mutex_;
  std::deque<std::shared_ptr<Block>> blocks_;
  std::uint64_t bytes_ = 0;
};

ReadAhead::ReadAhead(std::uint64_t size, std::string_view head, Fetch fetch)
    : size_(size), fetch_(std::move(fetch)) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(head));
  if (!bytes.empty()) add(0, bytes.size())->data.assign(bytes.begin(), bytes.end());
}

ReadAhead::~ReadAhead() { Shelf::get().drop_all_of(this); }

void ReadAhead::read(std::uint64_t offset, std::span<std::byte> out) {
  const bool is_small = out.size() <= kLargestSmallRead;
  while (!out.empty()) {
    const std::shared_ptr<Block> block = block_for(offset, out.size(), is_small);
    if (!block) return fetch_(offset, out);
    if (const std::scoped_lock lock(block->filling); block->data.empty()) {
      std::vector<std::byte> data(block->end - block->begin);
      fetch_(block->begin, data);
      block->data = std::move(data);
    }
    const std::size_t size = std::min<std::uint64_t>(out.size(), block->end - offset);
    std::memcpy(out.data(), &block->data[offset - block->begin], size);
    offset += size;
    out = out.subspan(size);
  }
}

std::shared_ptr<ReadAhead::Block> ReadAhead::block_for(std::uint64_t offset, std::uint64_t size,
                                                       bool may_add) {
  const std::scoped_lock lock(mutex_);
  const auto next = traces_.upper_bound(offset);
  std::uint64_t floor = 0;
  std::uint64_t length = kSmallestBlock;
  if (next != traces_.begin()) {
    const auto& [begin, trace] = *std::prev(next);
    if (offset < trace.end) {
      std::shared_ptr<Block> block = trace.block.lock();
      return block || !may_add ? block : add(begin, trace.end);
    }
    floor = trace.end;
    if (offset - floor <= kWidestGap) {
      length = std::clamp(kGrowth * (trace.end - begin), kSmallestBlock, kLargestBlock);
    }
  }
  if (!may_add) return nullptr;

  const bool is_last = next == traces_.end();
  if (is_last && size_ - offset <= kLargestTrailer) {
    return add(std::max(floor, size_ - std::min(size_, kEdge)), size_);
  }
  if (!is_last && next->second.end == size_ && size_ - offset <= kEnding) length = kEnding;
  return add(offset, std::min(offset + std::max(size, length), is_last ? size_ : next->first));
}

std::shared_ptr<ReadAhead::Block> ReadAhead::add(std::uint64_t begin, std::uint64_t end) {
  if (traces_.size() >= kMostTraces) {
    std::erase_if(traces_, [](const auto& entry) { return entry.second.block.expired(); });
  }
  auto block = std::make_shared<Block>(this, begin, end);
  traces_.insert_or_assign(begin, Trace{end, block});
  Shelf::get().keep(block);
  return block;
}

}  // namespace anyweights::remote
