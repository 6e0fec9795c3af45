#include "io/sink.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"

namespace anyweights {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kDefaultMode = 0666;  // The umask narrows it.

// The last link may dangle, which `fs::canonical` would refuse.
std::string follow_links(const std::string& path) {
  constexpr int kMostLinks = 40;
  fs::path at = path;
  std::error_code error;
  for (int links = 0; fs::is_symlink(at, error); ++links) {
    if (links == kMostLinks) throw refused("write", path, ELOOP);
    at = at.parent_path() / fs::read_symlink(at, error);
  }
  return at;
}

std::string nearest_folder(const std::string& path) {
  fs::path at = fs::path(path).parent_path();
  std::error_code error;
  while (at.has_relative_path() && !fs::exists(at, error)) at = at.parent_path();
  return at.empty() ? "." : at.string();
}

std::string hidden_name_in(const std::string& folder, std::string_view ending = "tmp") {
  std::random_device random;
  return join_path(folder, fmt::format(".anyweights-{:08x}{:08x}.{}", random(), random(), ending));
}

}  // namespace

Sink::Sink(std::string path, std::uint64_t size) : path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos) throw refused("write", path_, EINVAL);
  if (is_folder(path_)) throw refused("write", path_, EISDIR);
  stream_ = is_pipe_or_device(path_);
  if (stream_) {
    descriptor_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    check(descriptor_.valid());
    return;
  }
  target_ = follow_links(path_);
  const std::string folder = nearest_folder(target_);
  create(folder);
  try {
    reserve(size);
    if (descriptor_.is_scarce()) {
      hide(folder);
      descriptor_ = Descriptor();
    }
  } catch (const Error&) {
    discard();
    throw;
  }
}

Sink::~Sink() { discard(); }

void Sink::discard() {
  if (!hidden_name_.empty()) ::unlink(hidden_name_.c_str());
}

void Sink::check(bool succeeded) const {
  if (!succeeded) throw refused("write", path_, errno);
}

int Sink::open_descriptor(Descriptor& borrowed) const {
  if (descriptor_.valid()) return descriptor_.get();
  borrowed = Descriptor(::open(hidden_name_.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  check(borrowed.valid());
  return borrowed.get();
}

void Sink::hide(const std::string& folder) {
  if (!hidden_name_.empty()) return;
  std::string name = hidden_name_in(folder);
  check(link_as(name));
  hidden_name_ = std::move(name);
}

void Sink::create(const std::string& folder) {
  // Naming an unnamed file later goes through /proc.
  if (::access("/proc/self/fd", F_OK) == 0) {
    descriptor_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, kDefaultMode));
    if (descriptor_.valid()) return;
  }
  std::string name = hidden_name_in(folder);
  descriptor_ =
      Descriptor(::open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, kDefaultMode));
  check(descriptor_.valid());
  hidden_name_ = std::move(name);
  born_named_ = true;
}

// This finds a full disk before any work is done, and makes the writes about twice as fast.
void Sink::reserve(std::uint64_t size) const {
  if (size == 0 || ::fallocate(descriptor_.get(), 0, 0, static_cast<off_t>(size)) == 0) return;
  check(errno != ENOSPC && errno != EDQUOT && errno != EFBIG);
}

void Sink::write(std::uint64_t offset, std::span<const std::byte> data) const {
  Descriptor borrowed;
  const int file = open_descriptor(borrowed);
  while (!data.empty()) {
    const ssize_t written =
        stream_ ? ::write(file, data.data(), data.size())
                : ::pwrite(file, data.data(), data.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) throw refused("write", path_, written < 0 ? errno : ENOSPC);
    offset += static_cast<std::uint64_t>(written);
    data = data.subspan(static_cast<std::size_t>(written));
  }
}

std::size_t Sink::clone(std::uint64_t offset, const File& source, std::uint64_t source_offset,
                        std::size_t size) const {
  const auto* local = dynamic_cast<const LocalFile*>(&source);
  if (local == nullptr || local->descriptor() < 0 || !descriptor_.valid()) return 0;
  // ext4 shares no blocks, and its copy takes twice as long as ours.
  if (struct statfs disk{};
      ::fstatfs(descriptor_.get(), &disk) == 0 && disk.f_type == EXT4_SUPER_MAGIC)
    return 0;
  auto from = static_cast<off_t>(source_offset);
  auto to = static_cast<off_t>(offset);
  std::size_t done = 0;
  while (!stream_ && done < size) {
    const ssize_t copied =
        ::copy_file_range(local->descriptor(), &from, descriptor_.get(), &to, size - done, 0);
    if (copied <= 0) break;  // If this is a real failure, plain writing will meet it too.
    done += static_cast<std::size_t>(copied);
  }
  return done;
}

BytesPtr Sink::read_back(std::uint64_t size) const {
  Descriptor borrowed;
  Descriptor copy(::fcntl(open_descriptor(borrowed), F_DUPFD_CLOEXEC, 0));
  check(copy.valid());
  return std::make_shared<LocalFile>(path_, std::move(copy), size);
}

void Sink::finish(bool sync) {
  if (stream_) return;
  Descriptor borrowed;
  const int file = open_descriptor(borrowed);
  struct stat old{};
  replaces_ = ::stat(target_.c_str(), &old) == 0;
  if (replaces_) {
    // Some file systems have no modes, and that is no reason to lose the work.
    ::fchmod(file, old.st_mode & ACCESSPERMS);
    replaced_ = Descriptor(::open(target_.c_str(), O_PATH | O_CLOEXEC));
    if (replaced_.is_scarce()) replaced_ = Descriptor();
  }
  synced_ = sync;
  // A file that had to have a name is probably remote, where only a flush reports a failed write.
  if (sync || replaces_ || born_named_) check(::fsync(file) == 0 || errno == EINVAL);
}

bool Sink::link_as(const std::string& name) const {
  const std::string self = fmt::format("/proc/self/fd/{}", descriptor_.get());
  return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void Sink::publish(bool replace) {
  if (stream_) return;
  const std::string folder = join_path(parent_of(target_), ".");
  std::error_code error;
  fs::create_directories(folder, error);
  // It also fails if another process makes the folder at the same moment.
  if (error && !is_folder(folder)) throw refused("write", path_, error.value());

  if (!hidden_name_.empty() || !link_as(target_)) {
    if (!replace && would_replace(target_)) throw already_exists(path_);
    // No system call links over an existing name, so the whole file has a hidden one for a moment.
    hide(folder);
    check(::rename(hidden_name_.c_str(), target_.c_str()) == 0);
    hidden_name_.clear();
  }
  published_ = true;
  if (synced_) {
    const Descriptor entries(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
    check(!entries.valid() || ::fsync(entries.get()) == 0 || errno == EINVAL);
  }
}

void Sink::withdraw() {
  if (std::exchange(published_, false) && !replaces_) ::unlink(target_.c_str());
}

void Sink::set_old_aside() {
  if (!replaces_) return;
  constexpr std::size_t kLongestEnding = 200;
  std::string name =
      hidden_name_in(parent_of(target_), "old." + base_name(target_).substr(0, kLongestEnding));
  const bool moved = ::rename(target_.c_str(), name.c_str()) == 0;
  check(moved || errno == ENOENT);
  if (moved) old_name_ = std::move(name);
  replaces_ = false;
}

void Sink::drop_old() {
  if (!old_name_.empty()) ::unlink(std::exchange(old_name_, {}).c_str());
}

bool Sink::restore_old() {
  return old_name_.empty() || ::rename(std::exchange(old_name_, {}).c_str(), target_.c_str()) == 0;
}

void require_space(const std::string& path, std::uint64_t size) {
  if (is_pipe_or_device(path)) return;
  struct statvfs disk{};
  if (::statvfs(nearest_folder(follow_links(path)).c_str(), &disk) != 0 || disk.f_blocks == 0) {
    return;  // The file system does not say.
  }
  const std::uint64_t available = disk.f_bavail * disk.f_frsize;
  if (size > available) {
    throw refused("write", path, ENOSPC,
                  fmt::format("the output takes {}, and the disk has {} free.", human_bytes(size),
                              human_bytes(available)));
  }
}

bool is_pipe_or_device(const std::string& path) {
  std::error_code error;
  return fs::is_other(path, error);
}

bool would_replace(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

Error already_exists(const std::string& path) {
  return {Error::Kind::io,
          printable(path) + " already exists.",
          {.hint = {"already_exists", "use " + option("force") + " to replace it."},
           .path = path,
           .system_error = EEXIST}};
}

}  // namespace anyweights
