#include "io/temporary.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <mutex>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/system/system.h"

namespace anyweights {
namespace {

constexpr const char* kSpaceName = "a temporary copy";
constexpr std::uint64_t kSharedFileBytes = 256 << 20;
constexpr std::uint64_t kLargestShared = 16 << 20;

Error cannot_unpack(const std::string& name, int code) {
  return refused("unpack " + printable(name) + " into", temporary_folder(), code,
                 "set TMPDIR to a folder that has room for it.");
}

std::shared_ptr<const LocalFile> file_of_size(std::uint64_t size) {
  return std::make_shared<LocalFile>(kSpaceName, make_temporary_file(kSpaceName), size);
}

// A space only saves time, so it never takes more than half of what is free.
bool take_room(const LocalFile& file, std::uint64_t start, std::uint64_t size) {
  rlimit longest{};
  if (::getrlimit(RLIMIT_FSIZE, &longest) == 0 && start + size > longest.rlim_cur) return false;
  struct statvfs disk{};
  if (::fstatvfs(file.descriptor(), &disk) == 0 && disk.f_blocks != 0 &&
      size > disk.f_bavail * disk.f_frsize / 2) {
    return false;
  }
  return os::reserve(file.descriptor(), start, size);
}

// The file goes when the last of its spaces does. A forked child starts one of its own.
std::pair<std::shared_ptr<const LocalFile>, std::uint64_t> place_in_shared_file(
    std::uint64_t size) {
  static std::mutex mutex;
  static std::weak_ptr<const LocalFile> current;
  static std::uint64_t used = 0;
  static pid_t owner = 0;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<const LocalFile> file = current.lock();
  if (!file || owner != ::getpid() || used + size > kSharedFileBytes) {
    current = file = file_of_size(kSharedFileBytes);
    owner = ::getpid();
    used = 0;
  }
  return {file, std::exchange(used, used + size)};
}

}  // namespace

// /tmp often lives in memory.
std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

Descriptor make_temporary_file(const std::string& name) {
  std::string path = join_path(temporary_folder(), ".anyweights-XXXXXX");
  Descriptor file(::mkostemp(path.data(), O_CLOEXEC));
  if (!file.valid()) throw cannot_unpack(name, errno);
  ::unlink(path.c_str());
  return file;
}

void write_temporary_file(int file, const std::string& name, std::uint64_t offset,
                          std::span<const std::byte> data) {
  while (!data.empty()) {
    const ssize_t done = ::pwrite(file, data.data(), data.size(), static_cast<off_t>(offset));
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) throw cannot_unpack(name, errno);
    data = data.subspan(static_cast<std::size_t>(done));
    offset += static_cast<std::uint64_t>(done);
  }
}

std::shared_ptr<TemporarySpace> TemporarySpace::reserve(std::uint64_t size) {
  try {
    const auto [file, start] = size <= kLargestShared
                                   ? place_in_shared_file(size)
                                   : std::pair(file_of_size(size), std::uint64_t{0});
    if (!take_room(*file, start, size)) return nullptr;
    return std::make_shared<TemporarySpace>(file, start, size);
  } catch (const Error&) {
    return nullptr;  // The folder is missing, or may not be written.
  }
}

void TemporarySpace::write(std::uint64_t offset, std::span<const std::byte> data) const {
  const std::scoped_lock lock(writing_);
  write_temporary_file(file_->descriptor(), file_->path(), start_ + offset, data);
}

void TemporarySpace::fetch(std::uint64_t offset, std::span<std::byte> out) const {
  file_->read(start_ + offset, out);
}

}  // namespace anyweights
