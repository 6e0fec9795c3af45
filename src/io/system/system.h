// All that differs between operating systems. The rest of the library makes only POSIX calls.
//
// The build takes one implementation: linux.cpp, or posix.cpp, which has no unnamed files, reserves
// no space and knows no limits on cores. Results are the same with both. Each also defines
// the public `usable_cores`.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <span>
#include <string>

#include "io/file.h"

namespace anyweights::os {

/// A file in `folder` that has no name, and vanishes when it is closed. Invalid where the system or
/// the file system has no such files.
Descriptor create_unnamed(const std::string& folder, mode_t mode);

/// Gives such a file a name, which must be free. Sets errno if it fails.
bool name_unnamed(const Descriptor& file, const std::string& name);

/// Sets disk space aside. Returns false, with errno set, only if there is not enough of it.
bool reserve(int file, std::uint64_t offset, std::uint64_t size);

/// As `fsync`, but also past the disk's own cache where that takes another call.
int flush(int file);

/// Has the kernel copy between files, if that is faster than reading and writing. Returns how many
/// bytes it copied, which may be none.
std::size_t copy_range(int from, std::uint64_t from_offset, int to, std::uint64_t to_offset,
                       std::size_t size);

/// Keeps a file's blocks from being freed when it loses its name. Invalid if that fails.
Descriptor keep_alive(const std::string& path);

/// A private, writable mapping, which may be larger than memory. Null if it fails.
void* map_private(int file, std::uint64_t offset, std::size_t size);

/// Only advice: a refusal costs speed alone. `pages` starts on a page's boundary.
void advise_huge_pages(std::span<std::byte> pages);

/// The names that libcurl may have for `dlopen`, best first.
std::span<const char* const> curl_libraries();

/// The file of trusted certificates that the system keeps. Empty if none is found.
std::string certificate_file();

struct FileTimes {
  std::timespec modified;
  std::timespec changed;
};

inline FileTimes times_of(const struct stat& status) {
#ifdef __APPLE__
  return {status.st_mtimespec, status.st_ctimespec};
#else
  return {status.st_mtim, status.st_ctim};
#endif
}

}  // namespace anyweights::os
