// A library for LD_PRELOAD that makes the system fail. FAULT says how, and FAULT_AT at which of the
// calls that it concerns, from 1. When it strikes, it says "injected" on stderr.
//
//     error    a call that changes the disk fails, once
//     outage   it fails, and so do all that follow
//     kill     the process dies there
//     short    from there on, each write stores a few bytes or is interrupted
//     shrink   at a read, the file is cut in the middle of what would be read
//
// With FAULT_NO_TMPFILE set, the file system has no unnamed files, like NFS.

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

std::atomic<long> calls = 0;

bool is_fault(std::string_view name) {
  const char* fault = std::getenv("FAULT");
  return fault != nullptr && name == fault;
}

// Counts a call, and says how far past the chosen one it is.
long count_call() {
  const char* at = std::getenv("FAULT_AT");
  const long past = ++calls - (at != nullptr ? std::strtol(at, nullptr, 10) : 1);
  if (past == 0) std::fputs("injected\n", stderr);
  return past;
}

template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

// Before a call that changes the disk.
bool fails_with(int code) {
  if (!is_fault("error") && !is_fault("outage") && !is_fault("kill")) return false;
  const long past = count_call();
  if (past < 0 || (past > 0 && !is_fault("outage"))) return false;
  if (is_fault("kill")) std::raise(SIGKILL);
  errno = code;
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, *-variadic-*, cert-dcl50-cpp)
#pragma GCC visibility push(default)
extern "C" {

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  if (fails_with(ENOSPC)) return -1;
  if (const long past = is_fault("short") ? count_call() : -1; past >= 0) {
    errno = EINTR;
    if (past % 3 == 2) return -1;
    size = std::min<size_t>(size, 7);
  }
  return real(pwrite, "pwrite")(file, data, size, offset);
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  return fails_with(ENOSPC) ? -1 : real(fallocate, "fallocate")(file, mode, offset, size);
}

int fsync(int /*file*/) { return fails_with(EIO) ? -1 : 0; }  // A real one would only be slow.

int rename(const char* from, const char* to) noexcept {
  return fails_with(EIO) ? -1 : real(rename, "rename")(from, to);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  return fails_with(EIO) ? -1 : real(linkat, "linkat")(from_folder, from, to_folder, to, flags);
}

ssize_t pread(int file, void* data, size_t size, off_t offset) {
  if (is_fault("shrink") && count_call() == 0) {
    const std::string path = "/proc/self/fd/" + std::to_string(file);
    if (::truncate(path.c_str(), offset + static_cast<off_t>(size / 2)) != 0) std::abort();
  }
  return real(pread, "pread")(file, data, size, offset);
}

int open(const char* path, int flags, ...) {
  const bool unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  mode_t mode = 0;
  if (unnamed || (flags & O_CREAT) != 0) {
    va_list rest;
    va_start(rest, flags);
    mode = va_arg(rest, mode_t);
    va_end(rest);
  }
  if (unnamed && std::getenv("FAULT_NO_TMPFILE") != nullptr) {
    errno = EOPNOTSUPP;
    return -1;
  }
  return real(open, "open")(path, flags, mode);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name, *-variadic-*, cert-dcl50-cpp)
