#include "core/bytes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/checked.h"
#include "core/errors.h"

namespace anyweights {
namespace {

void require_within(std::uint64_t offset, std::uint64_t size, std::uint64_t total) {
  if (!fits(offset, size, total)) {
    throw misuse(fmt::format("{} bytes at {} do not lie within {} bytes", size, offset, total));
  }
}

class Memory final : public Bytes {
 public:
  Memory(std::span<const std::byte> memory, std::shared_ptr<const void> owner)
      : Bytes(memory.size()), start_(memory.data()), owner_(std::move(owner)) {}

  const std::byte* resident() const override { return start_; }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    std::memcpy(out.data(), start_ + offset, out.size());
  }

  const std::byte* start_;
  std::shared_ptr<const void> owner_;
};

class Subrange final : public View {
 public:
  Subrange(BytesPtr source, std::uint64_t offset, std::uint64_t size)
      : View(std::move(source), size), offset_(offset) {}

  std::optional<Location> location() const override {
    std::optional<Location> place = source().location();
    if (place) place->offset += offset_;
    return place;
  }

  const std::byte* resident() const override {
    const std::byte* start = source().resident();
    return start != nullptr ? start + offset_ : nullptr;
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset_ + offset, out);
  }

  std::uint64_t offset_;
};

class Absent final : public Bytes {
 public:
  Absent(std::uint64_t size, Error reason) : Bytes(size), reason_(std::move(reason)) {}

  void verify() const override { throw Error(reason_); }
  const Error* absence() const override { return &reason_; }

 private:
  void fetch(std::uint64_t /*offset*/, std::span<std::byte> /*out*/) const override { verify(); }

  Error reason_;
};

}  // namespace

void Bytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  require_within(offset, out.size(), size_);
  if (!out.empty()) fetch(offset, out);
}

Bytes::Traits combined(Bytes::Traits a, Bytes::Traits b) {
  return {.forward_only = a.forward_only || b.forward_only,
          .scattered = a.scattered || b.scattered,
          .checksummed = a.checksummed || b.checksummed,
          .remote = a.remote || b.remote};
}

void View::verify() const {
  source_->verify();
  for (const BytesPtr& further : further_sources_) further->verify();
}

Bytes::Traits View::traits() const {
  Traits traits = source_->traits();
  for (const BytesPtr& further : further_sources_) traits = combined(traits, further->traits());
  return traits;
}

const Error* View::absence() const {
  for (const BytesPtr& further : further_sources_) {
    if (const Error* absence = further->absence()) return absence;
  }
  return source_->absence();
}

BytesPtr own_bytes(std::string content) {
  const auto owner = std::make_shared<const std::string>(std::move(content));
  return borrow_bytes(std::as_bytes(std::span(*owner)), owner);
}

BytesPtr borrow_bytes(std::span<const std::byte> memory, std::shared_ptr<const void> owner) {
  return std::make_shared<Memory>(memory, std::move(owner));
}

BytesPtr subrange(BytesPtr source, std::uint64_t offset, std::uint64_t size) {
  require_within(offset, size, source->size());
  if (size == source->size()) return source;
  return std::make_shared<Subrange>(std::move(source), offset, size);
}

BytesPtr absent_bytes(std::uint64_t size, Error reason) {
  return std::make_shared<Absent>(size, std::move(reason));
}

std::string read_string(const Bytes& bytes, std::uint64_t offset, std::uint64_t size) {
  offset = std::min(offset, bytes.size());
  std::string text(std::min(size, bytes.size() - offset), '\0');
  bytes.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace anyweights
