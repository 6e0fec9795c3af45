#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "io/system/cgroup.h"
#include "io/system/system.h"

unsigned anyweights::usable_cores() {
  static const std::optional<unsigned> quota =
      os::cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
  cpu_set_t allowed;
  const unsigned cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? static_cast<unsigned>(CPU_COUNT(&allowed))
                             : std::max(1U, std::thread::hardware_concurrency());
  return std::min(cores, quota.value_or(cores));
}

namespace anyweights::os {

Descriptor create_unnamed(const std::string& folder, mode_t mode) {
  if (::access("/proc/self/fd", F_OK) != 0) return Descriptor();  // It could never be named.
  return Descriptor(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
}

bool name_unnamed(const Descriptor& file, const std::string& name) {
  const std::string self = "/proc/self/fd/" + std::to_string(file.get());
  return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool reserve(int file, std::uint64_t offset, std::uint64_t size) {
  return size == 0 ||
         ::fallocate(file, 0, static_cast<off_t>(offset), static_cast<off_t>(size)) == 0 ||
         (errno != ENOSPC && errno != EDQUOT && errno != EFBIG);
}

int flush(int file) { return ::fsync(file); }

std::size_t copy_range(int from, std::uint64_t from_offset, int to, std::uint64_t to_offset,
                       std::size_t size) {
  // ext4 shares no blocks, and its copy takes twice as long as ours.
  if (struct statfs disk{}; ::fstatfs(to, &disk) == 0 && disk.f_type == EXT4_SUPER_MAGIC) return 0;
  auto source = static_cast<off_t>(from_offset);
  auto target = static_cast<off_t>(to_offset);
  std::size_t done = 0;
  while (done < size) {
    const ssize_t copied = ::copy_file_range(from, &source, to, &target, size - done, 0);
    if (copied <= 0) break;  // If this is a real failure, plain writing will meet it too.
    done += static_cast<std::size_t>(copied);
  }
  return done;
}

Descriptor keep_alive(const std::string& path) {
  return Descriptor(::open(path.c_str(), O_PATH | O_CLOEXEC));
}

void* map_private(int file, std::uint64_t offset, std::size_t size) {
  // Without MAP_NORESERVE, the kernel refuses a writable mapping that is larger than memory.
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file,
                       static_cast<off_t>(offset));
  return start == MAP_FAILED ? nullptr : start;
}

void advise_huge_pages(std::span<std::byte> pages) {
  ::madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
}

std::span<const char* const> curl_libraries() {
  // The first comes with the wheel and the archive.
  static constexpr std::array kNames = {"libcurl-anyweights.so.4", "libcurl.so.4",
                                        "libcurl-gnutls.so.4"};
  return kNames;
}

std::string certificate_file() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt",  // Debian, Arch, Alpine
                           "/etc/pki/tls/certs/ca-bundle.crt",    // Red Hat
                           "/etc/ssl/ca-bundle.pem"}) {           // SUSE
    if (::access(path, R_OK) == 0) return path;
  }
  return {};
}

}  // namespace anyweights::os
