#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

namespace anyweights::remote {

/// Turns the many small reads of a parser into few requests, and passes large reads on as they are.
/// All files together keep a fixed amount of memory. Safe from many threads.
class ReadAhead {
 public:
  using Fetch = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

  /// How much is fetched at the start of a file, and at its end, where zip has its directory.
  static constexpr std::uint64_t kEdge = 128 << 10;

  /// `head` is the start of the file, which has been fetched already.
  ReadAhead(std::uint64_t size, std::string_view head, Fetch fetch);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  void read(std::uint64_t offset, std::span<std::byte> out);

 private:
  struct Block;
  class Shelf;

  /// It outlasts its block, so that one thread does not read ahead into what another has used up.
  struct Trace {
    std::uint64_t end;
    std::weak_ptr<Block> block;
  };

  /// The block that holds `offset`, which may have yet to be filled. Null if there is none and
  /// `may_add` is false.
  std::shared_ptr<Block> block_for(std::uint64_t offset, std::uint64_t size, bool may_add);
  std::shared_ptr<Block> add(std::uint64_t begin, std::uint64_t end);

  std::uint64_t size_;
  Fetch fetch_;
  std::mutex mutex_;
  std::map<std::uint64_t, Trace> traces_;  // By their starts. They do not overlap.
};

}  // namespace anyweights::remote
