#include "io/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/pump.h"

namespace anyweights {
namespace {

constexpr std::size_t kMostPending = 8 << 20;
constexpr std::uint64_t kSpoolStep = 1 << 20;

// /tmp often lives in memory.
std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

Error cannot_spool(const std::string& name, int code) {
  return refused("unpack " + printable(name) + " into", temporary_folder(), code,
                 "set TMPDIR to a folder that has room for it.");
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
  if (!file_.valid()) {
    std::string path = join_path(temporary_folder(), ".anyweights-XXXXXX");
    file_ = Descriptor(::mkostemp(path.data(), O_CLOEXEC));
    if (!file_.valid()) throw cannot_spool(name_, errno);
    ::unlink(path.c_str());
  }
  for (std::string_view rest = pending_; !rest.empty();) {
    const ssize_t done = ::write(file_.get(), rest.data(), rest.size());
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) throw cannot_spool(name_, errno);
    rest.remove_prefix(static_cast<std::size_t>(done));
  }
  written_ += pending_.size();
  pending_.clear();
}

BytesPtr Spool::finish(bool checksummed) && {
  BytesPtr bytes;
  if (file_.valid()) {
    flush();
    bytes = std::make_shared<LocalFile>(name_, std::move(file_), written_);
  } else {
    bytes = own_bytes(std::move(pending_));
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
