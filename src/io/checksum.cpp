#include "io/checksum.h"

#include <fmt/format.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <mutex>

#include "core/errors.h"

namespace anyweights {
namespace {

// A 32-bit CRC whose bits are reflected: the highest stands for 1, and the lowest for x^31.
class Crc {
 public:
  using Extend = std::uint32_t (*)(std::uint32_t crc, std::span<const std::byte> bytes);

  constexpr Crc(std::string_view name, std::uint32_t polynomial, Extend extend)
      : name_(name), polynomial_(polynomial), extend_(extend) {
    shifts_[0] = kOne >> 8;
    for (std::size_t i = 1; i < shifts_.size(); ++i) {
      shifts_[i] = multiply(shifts_[i - 1], shifts_[i - 1]);
    }
  }

  std::string_view name() const { return name_; }
  std::uint32_t of(std::span<const std::byte> bytes) const { return extend_(0, bytes); }

  // The CRC of two runs end to end, from that of each.
  std::uint32_t join(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) const {
    for (std::size_t bit = 0; second_size != 0; ++bit, second_size >>= 1) {
      if ((second_size & 1) != 0) first = multiply(first, shifts_[bit]);
    }
    return first ^ second;
  }

 private:
  static constexpr std::uint32_t kOne = 1U << 31;

  constexpr std::uint32_t multiply(std::uint32_t a, std::uint32_t b) const {
    std::uint32_t product = 0;
    for (; a != 0; a <<= 1, b = (b >> 1) ^ ((b & 1) * polynomial_)) product ^= (a >> 31) * b;
    return product;
  }

  std::string_view name_;
  std::uint32_t polynomial_;
  Extend extend_;
  std::array<std::uint32_t, 64> shifts_{};  // The factor that moves a CRC along by 2^i bytes.
};

std::uint32_t extend_crc32(std::uint32_t crc, std::span<const std::byte> bytes) {
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

constexpr Crc kCrc32("CRC-32", 0xEDB88320, extend_crc32);
constexpr Crc kCrc32c("CRC-32C", 0x82F63B78, extend_crc32c);

struct Interval {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  bool empty() const { return begin >= end; }
  std::uint64_t size() const { return end - begin; }
};

// The checksums of disjoint ranges, which merge as they come to touch.
class Coverage {
 public:
  explicit Coverage(const Crc& kind) : kind_(kind) {}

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
    const auto [end, crc] = next->second;
    run->second = {end, kind_.join(run->second.crc, crc, end - next->first)};
    runs_.erase(next);
  }

  const Crc& kind_;
  Runs runs_;
};

// A `Coverage` that many threads add to.
class Tally {
 public:
  Tally(const Crc& kind, std::uint64_t size) : kind_(kind), size_(size), coverage_(kind) {}

  const Crc& kind() const { return kind_; }

  void add(std::uint64_t offset, std::span<const std::byte> piece) {
    const std::uint64_t end = offset + piece.size();
    for (Interval gap = first_gap({offset, end}); !gap.empty(); gap = first_gap({gap.end, end})) {
      const std::uint32_t crc = kind_.of(piece.subspan(gap.begin - offset, gap.size()));
      const std::scoped_lock lock(mutex_);
      coverage_.add(gap, crc);
    }
  }

  void add_the_rest(const Bytes& source) {
    constexpr std::uint64_t kStep = 1 << 20;
    Scratch scratch;
    for (Interval gap = first_gap({0, size_}); !gap.empty(); gap = first_gap({0, size_})) {
      const std::span<std::byte> piece = scratch.take(std::min(gap.size(), kStep));
      source.read(gap.begin, piece);
      add(gap.begin, piece);
    }
  }

  std::optional<std::uint32_t> checksum_of_all() const {
    const std::scoped_lock lock(mutex_);
    return coverage_.checksum_of_all(size_);
  }

 private:
  Interval first_gap(Interval wanted) const {
    const std::scoped_lock lock(mutex_);
    const Interval gap = coverage_.first_gap(wanted);
    return coverage_.has_room_for(gap) ? gap : Interval{};
  }

  const Crc& kind_;
  std::uint64_t size_;
  mutable std::mutex mutex_;
  Coverage coverage_;
};

class Checksummed final : public View {
 public:
  Checksummed(Source source, const Crc& kind, std::uint32_t expected)
      : View(source.bytes, source.bytes->size()),
        name_(std::move(source.name)),
        expected_(expected),
        tally_(kind, size()) {}

  // An enclosing archive's checksum adds nothing to ours, so it is not asked for.
  void verify() const override {
    tally_.add_the_rest(source());
    compare();
  }

  Traits traits() const override {
    Traits traits = source().traits();
    traits.checksummed = true;
    return traits;
  }

  std::optional<Location> location() const override { return source().location(); }

  std::uint32_t expected() const { return expected_; }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
    tally_.add(offset, out);
    compare();
  }

  void compare() const {
    const auto found = tally_.checksum_of_all();
    if (kComparesChecksums && found && *found != expected_) {
      throw damaged(name_, fmt::format("its {} checksum is {:08x}, but should be {:08x}",
                                       tally_.kind().name(), *found, expected_));
    }
  }

  std::string name_;
  std::uint32_t expected_;
  mutable Tally tally_;
};

}  // namespace

struct RunningCrc::State {
  State(const Crc& kind, BytesPtr bytes) : source(std::move(bytes)), tally(kind, source->size()) {}

  BytesPtr source;
  Tally tally;
};

RunningCrc::RunningCrc(Kind kind, BytesPtr source)
    : state_(std::make_unique<State>(kind == Kind::crc32 ? kCrc32 : kCrc32c, std::move(source))) {}

RunningCrc::~RunningCrc() = default;

void RunningCrc::add(std::uint64_t offset, std::span<const std::byte> piece) {
  state_->tally.add(offset, piece);
}

std::uint32_t RunningCrc::value(std::uint32_t before) {
  Tally& tally = state_->tally;
  tally.add_the_rest(*state_->source);
  return tally.kind().join(before, tally.checksum_of_all().value_or(0), state_->source->size());
}

BytesPtr with_crc32(Source source, std::uint32_t expected) {
  return std::make_shared<Checksummed>(std::move(source), kCrc32, expected);
}

BytesPtr with_crc32c(Source source, std::uint32_t expected) {
  return std::make_shared<Checksummed>(std::move(source), kCrc32c, expected);
}

std::optional<std::uint32_t> stated_crc(const Bytes& bytes) {
  const auto* checked = dynamic_cast<const Checksummed*>(&bytes);
  return checked != nullptr ? std::optional(checked->expected()) : std::nullopt;
}

std::uint32_t extend_crc32c(std::uint32_t crc, std::span<const std::byte> bytes) {
  constexpr std::size_t kStep = 1 << 30;  // ISA-L counts in an int, and lacks a const.
  for (std::size_t at = 0; at < bytes.size(); at += kStep) {
    auto* start = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(&bytes[at]));
    crc = ~crc32_iscsi(start, static_cast<int>(std::min(kStep, bytes.size() - at)), ~crc);
  }
  return crc;
}

}  // namespace anyweights
