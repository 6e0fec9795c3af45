#include "io/spool.h"

#include <atomic>

#include "io/pump.h"
#include "io/temporary.h"

namespace anyweights {
namespace {

constexpr std::size_t kMostPending = 8 << 20;
constexpr std::uint64_t kSpoolStep = 1 << 20;

// Content that stays in memory while all such content of the process is little, and else goes to
// disk: an archive may have thousands of short streams.
BytesPtr kept(std::string content) {
  constexpr std::size_t kMostInMemory = 32 << 20;
  constexpr std::size_t kShortestOnDisk = 512;
  static std::atomic<std::size_t> in_memory = 0;
  const std::size_t size = content.size();
  if (size >= kShortestOnDisk && in_memory + size > kMostInMemory) {
    if (const auto space = TemporarySpace::reserve(size)) {
      space->write(0, std::as_bytes(std::span(content)));
      return space;
    }
  }
  in_memory += size;
  const std::shared_ptr<const std::string> owner(new std::string(std::move(content)),
                                                 [size](const std::string* done) {
                                                   in_memory -= size;
                                                   delete done;
                                                 });
  return borrow_bytes(std::as_bytes(std::span(*owner)), owner);
}

class Verified final : public View {
 public:
  explicit Verified(const BytesPtr& source) : View(source, source->size()) {}

  Traits traits() const override { return {.checksummed = true}; }
  std::optional<Location> location() const override { return source().location(); }
  const std::byte* resident() const override { return source().resident(); }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
  }
};

}  // namespace

void Spool::append(std::span<const std::byte> data) {
  if (pending_.size() + data.size() > (file_.valid() ? kSpoolStep : kMostPending)) flush();
  pending_.append(reinterpret_cast<const char*>(data.data()), data.size());
}

void Spool::flush() {
  if (!file_.valid()) file_ = make_temporary_file(name_);
  write_temporary_file(file_.get(), name_, written_, std::as_bytes(std::span(pending_)));
  written_ += pending_.size();
  pending_.clear();
}

BytesPtr Spool::finish(bool checksummed) && {
  BytesPtr bytes;
  if (file_.valid()) {
    flush();
    bytes = std::make_shared<LocalFile>(name_, std::move(file_), written_);
  } else {
    bytes = kept(std::move(pending_));
  }
  return checksummed ? std::make_shared<Verified>(bytes) : bytes;
}

Source seekable(Source source) {
  const Bytes& bytes = *source.bytes;
  if (!bytes.traits().forward_only) return source;
  Spool spool(source.name);
  for_each_piece(bytes,
                 [&](std::uint64_t, std::span<const std::byte> piece) { spool.append(piece); });
  bytes.verify();
  return {source.name, std::move(spool).finish(bytes.traits().checksummed)};
}

}  // namespace anyweights
