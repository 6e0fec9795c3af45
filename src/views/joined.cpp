#include "views/joined.h"

#include <algorithm>
#include <utility>

#include "core/bytes.h"

namespace anyweights {
namespace {

class Joined final : public Bytes {
 public:
  Joined(std::vector<BytesPtr> parts, std::vector<std::uint64_t> starts)
      : Bytes(starts.back()), parts_(std::move(parts)), starts_(std::move(starts)) {
    for (const BytesPtr& part : parts_) {
      const bool all_checksummed = traits_.checksummed && part->traits().checksummed;
      traits_ = combined(traits_, part->traits());
      traits_.checksummed = all_checksummed;
      if (absence_ == nullptr) absence_ = part->absence();
    }
  }

  void verify() const override {
    for (const BytesPtr& part : parts_) part->verify();
  }
  Traits traits() const override { return traits_; }
  const Error* absence() const override { return absence_; }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    auto i = static_cast<std::size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin());
    for (--i; !out.empty(); ++i) {
      const std::size_t size = std::min<std::uint64_t>(out.size(), starts_[i + 1] - offset);
      parts_[i]->read(offset - starts_[i], out.first(size));
      offset += size;
      out = out.subspan(size);
    }
  }

  std::vector<BytesPtr> parts_;
  std::vector<std::uint64_t> starts_;  // Of each part, and then the end.
  Traits traits_{.checksummed = true};
  const Error* absence_ = nullptr;
};

}  // namespace

BytesPtr joined(std::vector<BytesPtr> parts) {
  if (parts.size() == 1) return parts.front();
  std::vector<std::uint64_t> starts = {0};
  for (const BytesPtr& part : parts) starts.push_back(starts.back() + part->size());
  return std::make_shared<Joined>(std::move(parts), std::move(starts));
}

}  // namespace anyweights
