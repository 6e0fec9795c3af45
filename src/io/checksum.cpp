#include "io/checksum.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <zlib.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>

#include "core/errors.h"

namespace anyweights {
namespace {

struct Interval {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  bool empty() const { return begin >= end; }
  std::uint64_t size() const { return end - begin; }
};

// The checksums of disjoint ranges, which merge as they come to touch.
class Coverage {
 public:
  // The first part of `wanted` that is not covered.
  Interval first_gap(Interval wanted) const {
    const auto next = runs_.upper_bound(wanted.begin);
    if (next != runs_.begin()) wanted.begin = std::max(wanted.begin, std::prev(next)->second.end);
    if (next != runs_.end()) wanted.end = std::min(wanted.end, next->first);
    return wanted;
  }

  // Scattered reads must not grow the map without bound, so past a point runs may only lengthen.
  bool has_room_for(Interval gap) const {
    constexpr std::size_t kMostRuns = 1024;
    return runs_.size() < kMostRuns || gap.begin == 0 ||
           first_gap({gap.begin - 1, gap.begin}).empty();
  }

  void add(Interval gap, std::uint32_t crc) {
    // Another thread may have covered some of it meanwhile.
    const Interval open = first_gap(gap);
    if (open.begin != gap.begin || open.end != gap.end) return;
    const auto run = runs_.emplace(gap.begin, Run{gap.end, crc}).first;
    merge_with_next(run);
    if (run != runs_.begin()) merge_with_next(std::prev(run));
  }

  std::optional<std::uint32_t> checksum_of_all(std::uint64_t size) const {
    if (runs_.empty() || !first_gap({0, size}).empty()) return std::nullopt;
    return runs_.begin()->second.crc;
  }

 private:
  struct Run {
    std::uint64_t end;
    std::uint32_t crc;
  };
  using Runs = std::map<std::uint64_t, Run>;

  void merge_with_next(Runs::iterator run) {
    const auto next = std::next(run);
    if (next == runs_.end() || next->first != run->second.end) return;
    const auto length = static_cast<z_off_t>(next->second.end - next->first);
    const uLong crc = crc32_combine(run->second.crc, next->second.crc, length);
    run->second = {next->second.end, static_cast<std::uint32_t>(crc)};
    runs_.erase(next);
  }

  Runs runs_;
};

class Checksummed final : public View {
 public:
  Checksummed(Source source, std::uint32_t expected)
      : View(source.bytes, source.bytes->size()),
        name_(std::move(source.name)),
        expected_(expected) {}

  // An enclosing archive's checksum adds nothing to ours, so it is not asked for.
  void verify() const override {
    constexpr std::uint64_t kStep = 1 << 20;
    Scratch scratch;
    for (Interval gap = first_gap({0, size()}); !gap.empty(); gap = first_gap({0, size()})) {
      fetch(gap.begin, scratch.take(std::min(gap.size(), kStep)));
    }
    compare();
  }

  Traits traits() const override {
    Traits traits = source().traits();
    traits.checksummed = true;
    return traits;
  }

  std::optional<Location> location() const override { return source().location(); }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
    const std::uint64_t end = offset + out.size();
    for (Interval gap = first_gap({offset, end}); !gap.empty(); gap = first_gap({gap.end, end})) {
      const auto* start = reinterpret_cast<const unsigned char*>(&out[gap.begin - offset]);
      const std::uint32_t crc = crc32_gzip_refl(0, start, gap.size());
      const std::scoped_lock lock(mutex_);
      coverage_.add(gap, crc);
    }
    compare();
  }

  Interval first_gap(Interval wanted) const {
    const std::scoped_lock lock(mutex_);
    const Interval gap = coverage_.first_gap(wanted);
    return coverage_.has_room_for(gap) ? gap : Interval{};
  }

  void compare() const {
    const std::scoped_lock lock(mutex_);
    const auto found = coverage_.checksum_of_all(size());
    if (found && *found != expected_) {
      throw damaged(name_, fmt::format("its CRC-32 checksum is {:08x}, but should be {:08x}",
                                       *found, expected_));
    }
  }

  std::string name_;
  std::uint32_t expected_;
  mutable std::mutex mutex_;
  mutable Coverage coverage_;
};

}  // namespace

BytesPtr with_crc32(Source source, std::uint32_t expected) {
  return std::make_shared<Checksummed>(std::move(source), expected);
}

}  // namespace anyweights
