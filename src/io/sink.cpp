#include "io/sink.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "core/errors.h"
#include "io/directory.h"
#include "io/system/system.h"

namespace anyweights {
namespace {

constexpr mode_t kDefaultMode = 0666;  // The umask narrows it.

}  // namespace

Sink::Sink(OutputPath path, std::uint64_t size) : path_(std::move(path)) {
  if (is_stream()) {
    const std::optional<int> inherited = inherited_descriptor(path_.path);
    descriptor_ = Descriptor(inherited ? ::fcntl(*inherited, F_DUPFD_CLOEXEC, 0)
                                       : ::open(path_.path.c_str(), O_WRONLY | O_CLOEXEC));
    check(descriptor_.valid());
    return;
  }
  if (struct stat old{}; ::lstat(path_.target.c_str(), &old) == 0 && S_ISDIR(old.st_mode)) {
    throw refused("write", path_.path, EISDIR);
  }
  const std::string folder = path_.staging_folder();
  create(folder);
  try {
    // This finds a full disk before any work is done, and makes the writes about twice as fast.
    check(os::reserve(descriptor_.get(), 0, size));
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

bool Sink::is_terminal() const { return is_stream() && ::isatty(descriptor_.get()) == 1; }

void Sink::discard() {
  if (!hidden_name_.empty()) ::unlink(hidden_name_.c_str());
}

void Sink::check(bool succeeded) const {
  if (!succeeded) throw refused("write", path_.path, errno);
}

int Sink::open_descriptor(Descriptor& borrowed) const {
  if (descriptor_.valid()) return descriptor_.get();
  borrowed = Descriptor(::open(hidden_name_.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  check(borrowed.valid());
  return borrowed.get();
}

void Sink::hide(const std::string& folder) {
  if (!hidden_name_.empty()) return;
  std::string name = hidden_name_in(folder, "tmp");
  check(os::name_unnamed(descriptor_, name));
  hidden_name_ = std::move(name);
}

void Sink::create(const std::string& folder) {
  descriptor_ = os::create_unnamed(folder, kDefaultMode);
  if (descriptor_.valid()) return;
  std::string name = hidden_name_in(folder, "tmp");
  descriptor_ =
      Descriptor(::open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, kDefaultMode));
  check(descriptor_.valid());
  hidden_name_ = std::move(name);
  born_named_ = true;
}

void Sink::write(std::uint64_t offset, std::span<const std::byte> data) const {
  Descriptor borrowed;
  const int file = open_descriptor(borrowed);
  while (!data.empty()) {
    const ssize_t written =
        is_stream() ? ::write(file, data.data(), data.size())
                    : ::pwrite(file, data.data(), data.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    // Whoever gave us standard output may have made it non-blocking.
    if (pollfd ready{file, POLLOUT, 0}; written < 0 && errno == EAGAIN && is_stream()) {
      ::poll(&ready, 1, -1);
      continue;
    }
    if (written <= 0) throw refused("write", path_.path, written < 0 ? errno : ENOSPC);
    offset += static_cast<std::uint64_t>(written);
    data = data.subspan(static_cast<std::size_t>(written));
  }
}

std::size_t Sink::clone(std::uint64_t offset, const File& source, std::uint64_t source_offset,
                        std::size_t size) const {
  const auto* local = dynamic_cast<const LocalFile*>(&source);
  if (local == nullptr || local->descriptor() < 0 || !descriptor_.valid() || is_stream()) return 0;
  return os::copy_range(local->descriptor(), source_offset, descriptor_.get(), offset, size);
}

BytesPtr Sink::read_back(std::uint64_t size) const {
  Descriptor borrowed;
  Descriptor copy(::fcntl(open_descriptor(borrowed), F_DUPFD_CLOEXEC, 0));
  check(copy.valid());
  return std::make_shared<LocalFile>(path_.path, std::move(copy), size);
}

void Sink::finish(bool sync) {
  if (is_stream()) return;
  Descriptor borrowed;
  const int file = open_descriptor(borrowed);
  struct stat old{};
  const bool replaces = ::stat(path_.target.c_str(), &old) == 0 && S_ISREG(old.st_mode);
  if (replaces) {
    // Some file systems have no modes, and that is no reason to lose the work.
    ::fchmod(file, old.st_mode & ACCESSPERMS);
    replaced_ = os::keep_alive(path_.target);
    if (replaced_.is_scarce()) replaced_ = Descriptor();
  }
  synced_ = sync;
  // A file that had to have a name is probably remote, where only a flush reports a failed write.
  if (sync || replaces || born_named_) check(os::flush(file) == 0 || errno == EINVAL);
}

// Unlike a rename, a link fails if another process has just taken the name.
bool Sink::take_free_name() const {
  if (hidden_name_.empty()) return os::name_unnamed(descriptor_, path_.target);
  if (::link(hidden_name_.c_str(), path_.target.c_str()) != 0) return false;
  ::unlink(hidden_name_.c_str());
  return true;
}

void Sink::publish(bool replace) {
  if (is_stream()) return;
  make_folders_for(path_.target);
  const std::string folder = join_path(parent_of(path_.target), ".");
  if (!take_free_name()) {
    if (!replace && path_.is_taken()) throw already_exists(path_.path);
    // No system call links over an existing name, so the whole file has a hidden one for a moment.
    hide(folder);
    check(::rename(hidden_name_.c_str(), path_.target.c_str()) == 0);
  }
  hidden_name_.clear();
  published_ = true;
  if (synced_) {
    const Descriptor entries(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
    check(!entries.valid() || os::flush(entries.get()) == 0 || errno == EINVAL);
  }
}

void Sink::withdraw() {
  if (std::exchange(published_, false)) ::unlink(path_.target.c_str());
}

}  // namespace anyweights
