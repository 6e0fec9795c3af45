#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/memory.h"
#include "io/paths.h"
#include "io/system/system.h"

namespace anyweights {
namespace {

// Without O_NONBLOCK, opening a pipe would wait for a writer.
constexpr int kReadFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;

// A new file may get the number of a deleted one, and any time but that of its last change.
std::array<std::int64_t, 5> identity_of(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (!file.valid() || ::fstat(file.get(), &status) != 0) throw refused("read", path, errno);
  const std::timespec changed = os::times_of(status).changed;
  return {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
          status.st_size, changed.tv_sec, changed.tv_nsec};
}

}  // namespace

Descriptor::~Descriptor() {
  if (valid()) ::close(number_);
}

// The system hands out the lowest free number, so a high one means that few are left.
bool Descriptor::is_scarce() const {
  rlimit files{};
  return valid() && ::getrlimit(RLIMIT_NOFILE, &files) == 0 &&
         static_cast<rlim_t>(number_) >= files.rlim_cur / 4 * 3;
}

void LocalFile::close_between_reads() {
  std::error_code error;
  absolute_path_ = std::filesystem::absolute(path(), error);
  if (error) return;
  identity_ = identity_of(descriptor_, path());
  descriptor_ = Descriptor();
}

int LocalFile::open_descriptor(Descriptor& borrowed) const {
  if (descriptor_.valid()) return descriptor_.get();
  borrowed = Descriptor(::open(absolute_path_.c_str(), kReadFlags));
  if (identity_of(borrowed, path()) == identity_) return borrowed.get();
  throw Error(Error::Kind::io, printable(path()) + " was changed or replaced while it was in use.",
              {.hint = "wait until whatever writes it has finished."});
}

void LocalFile::fetch(std::uint64_t offset, std::span<std::byte> out) const {
  Descriptor borrowed;
  const int file = open_descriptor(borrowed);
  while (!out.empty()) {
    const ssize_t got = ::pread(file, out.data(), out.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw refused("read", path(), errno);
    if (got == 0) throw shrank();
    offset += static_cast<std::uint64_t>(got);
    out = out.subspan(static_cast<std::size_t>(got));
  }
}

Error LocalFile::shrank() const {
  return {Error::Kind::io,
          printable(path()) + " became shorter while it was open.",
          {.hint = "wait until whatever writes it has finished."}};
}

std::optional<Buffer> LocalFile::map_range(std::uint64_t offset, std::uint64_t size) const {
  if (size == 0) return Buffer{};
  Descriptor borrowed;
  const int file = open_descriptor(borrowed);
  struct stat status{};
  if (::fstat(file, &status) != 0) throw refused("read", path(), errno);
  if (!fits(offset, size, static_cast<std::uint64_t>(status.st_size))) throw shrank();

  constexpr int kMostMappings = 32768;  // Half of what Linux gives a process.
  static std::atomic<int> mappings = 0;
  if (mappings >= kMostMappings) return std::nullopt;

  // The kernel maps a huge page of its cache in one step, but only if the mapping covers all of it.
  const std::uint64_t page =
      size >= kHugePage ? kHugePage : static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const std::uint64_t lead = offset % page;
  const std::size_t length = lead + size + (-(lead + size) % page);
  void* start = os::map_private(file, offset - lead, length);
  if (start == nullptr) return std::nullopt;
  ++mappings;
  const auto unmap = [start, length](std::byte*) {
    ::munmap(start, length);
    --mappings;
  };
  return Buffer{{static_cast<std::byte*>(start) + lead, unmap}, size};
}

std::optional<Buffer> Bytes::map() const {
  const std::optional<Location> place = location();
  return place ? place->file->map_range(place->offset, size()) : std::nullopt;
}

Source open_file(const std::string& path) {
  if (is_url(path)) throw not_a_path(path);
  if (path.find('\0') != std::string::npos) throw refused("open", path, EINVAL);
  Descriptor descriptor(::open(path.c_str(), kReadFlags));
  struct stat status{};
  if (!descriptor.valid() || ::fstat(descriptor.get(), &status) != 0) {
    throw refused("open", path, errno);
  }
  if (S_ISDIR(status.st_mode)) throw refused("open", path, EISDIR);
  if (!S_ISREG(status.st_mode)) {
    throw unsupported(path, "is a pipe or a device, and a model is read out of order",
                      "save it to a file first.");
  }
  const bool scarce = descriptor.is_scarce();
  const auto file = std::make_shared<LocalFile>(path, std::move(descriptor), status.st_size);
  if (scarce) file->close_between_reads();
  return {path, file};
}

}  // namespace anyweights
