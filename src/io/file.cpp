#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/memory.h"
#include "io/remote.h"

namespace anyweights {

Descriptor::~Descriptor() {
  if (valid()) ::close(number_);
}

void LocalFile::fetch(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got =
        ::pread(descriptor_.get(), out.data(), out.size(), static_cast<off_t>(offset));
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
  struct stat status{};
  if (::fstat(descriptor_.get(), &status) != 0) throw refused("read", path(), errno);
  if (!fits(offset, size, static_cast<std::uint64_t>(status.st_size))) throw shrank();

  constexpr int kMostMappings = 32768;  // Half of what Linux gives a process.
  static std::atomic<int> mappings = 0;
  if (mappings >= kMostMappings) return std::nullopt;

  // The kernel maps a huge page of its cache in one step, but only if the mapping covers all of it.
  const std::uint64_t page =
      size >= kHugePage ? kHugePage : static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const std::uint64_t lead = offset % page;
  const std::size_t length = lead + size + (-(lead + size) % page);
  // Without MAP_NORESERVE, the kernel refuses a writable mapping that is larger than memory.
  void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       descriptor_.get(), static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) return std::nullopt;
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
  if (is_url(path)) return remote::open(path);
  if (path.find('\0') != std::string::npos) throw refused("open", path, EINVAL);
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!descriptor.valid() || ::fstat(descriptor.get(), &status) != 0) {
    throw refused("open", path, errno);
  }
  if (S_ISDIR(status.st_mode)) throw refused("open", path, EISDIR);
  if (!S_ISREG(status.st_mode)) {
    throw unsupported(path, "is a pipe or a device, and a model is read out of order",
                      "save it to a file first.");
  }
  return {path, std::make_shared<LocalFile>(path, std::move(descriptor), status.st_size)};
}

}  // namespace anyweights
