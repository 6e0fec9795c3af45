#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "io/system/system.h"

unsigned anyweights::usable_cores() { return std::max(1U, std::thread::hardware_concurrency()); }

namespace anyweights::os {

Descriptor create_unnamed(const std::string& /*folder*/, mode_t /*mode*/) { return Descriptor(); }

bool name_unnamed(const Descriptor& /*file*/, const std::string& /*name*/) {
  errno = ENOTSUP;
  return false;
}

// macOS has no posix_fallocate. A full disk shows at a write.
bool reserve(int /*file*/, std::uint64_t /*offset*/, std::uint64_t /*size*/) { return true; }

int flush(int file) {
#ifdef F_FULLFSYNC
  if (::fcntl(file, F_FULLFSYNC) == 0) return 0;  // Network file systems refuse it.
#endif
  return ::fsync(file);
}

std::size_t copy_range(int /*from*/, std::uint64_t /*from_offset*/, int /*to*/,
                       std::uint64_t /*to_offset*/, std::size_t /*size*/) {
  return 0;
}

Descriptor keep_alive(const std::string& path) {
  return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

void* map_private(int file, std::uint64_t offset, std::size_t size) {
  void* start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, static_cast<off_t>(offset));
  return start == MAP_FAILED ? nullptr : start;
}

void advise_huge_pages(std::span<std::byte> /*pages*/) {}

std::span<const char* const> curl_libraries() {
  static constexpr std::array kNames = {"libcurl.4.dylib", "libcurl.so.4"};
  return kNames;
}

std::string certificate_file() {
  constexpr const char* kOfMacAndBsd = "/etc/ssl/cert.pem";
  return ::access(kOfMacAndBsd, R_OK) == 0 ? kOfMacAndBsd : "";
}

}  // namespace anyweights::os
