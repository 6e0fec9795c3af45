#include "io/output_path.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>

#include "core/errors.h"
#include "core/numbers.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/waiting.h"

namespace anyweights {
namespace {

namespace fs = std::filesystem;

bool is_link(const fs::path& path) {
  std::error_code error;
  return fs::is_symlink(path, error);
}

// Other links may lead to a file that a cache has named after its content, as those of the hub,
// Ollama, DVC and git-annex do.
bool is_cached_blob(const fs::path& file) {
  constexpr std::size_t kShortestHash = 30;
  std::size_t run = 0;
  for (const unsigned char letter : file.filename().string()) {
    run = std::isxdigit(letter) != 0 ? run + 1 : 0;
    if (run == kShortestHash) return true;
  }
  return file.parent_path().filename() == "blobs";
}

// The last link may dangle, which `fs::canonical` would refuse.
std::string target_of_named(const std::string& path) {
  constexpr int kMostLinks = 40;
  fs::path at = path;
  for (int links = 0; is_link(at); ++links) {
    if (links == kMostLinks) throw refused("write", path, ELOOP);
    if (is_in_hub_cache(at.parent_path())) return path;
    std::error_code error;
    at = at.parent_path() / fs::read_symlink(at, error);
  }
  return is_cached_blob(at) ? path : at.string();
}

std::optional<std::string> first_link_below(const std::string& folder, const std::string& file) {
  if (folder.empty() || !file.starts_with(folder)) return std::nullopt;
  for (std::size_t end = file.find('/', folder.size()); end != std::string::npos;
       end = file.find('/', end + 1)) {
    if (is_link(file.substr(0, end))) return file.substr(0, end);
  }
  return std::nullopt;
}

}  // namespace

OutputPath::OutputPath(std::string file, const std::string& named)
    : path(std::move(file)), target(path) {
  if (path.find('\0') != std::string::npos) throw refused("write", path, EINVAL);
  if (path == named) {
    is_stream = is_stream_path(path);
    if (!is_stream) target = target_of_named(path);
  } else {
    linked_folder = first_link_below(join_path(named, ""), path);
  }
}

bool OutputPath::is_taken() const {
  std::error_code error;
  return !is_stream && fs::exists(target, error);
}

std::string OutputPath::staging_folder() const {
  fs::path at = fs::path(linked_folder.value_or(target)).parent_path();
  std::error_code error;
  while (at.has_relative_path() && !fs::exists(at, error)) at = at.parent_path();
  return at.empty() ? "." : at.string();
}

std::optional<int> inherited_descriptor(const std::string& path) {
  if (path == "-" || path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  if (parent_of(path) != "/dev/fd/" && parent_of(path) != "/proc/self/fd/") return std::nullopt;
  return parse_whole<int>(base_name(path));
}

bool is_stream_path(const std::string& path) {
  std::error_code error;
  return inherited_descriptor(path) || fs::is_other(path, error);
}

void require_writable_place(const std::string& path) {
  if (path.empty()) throw misuse("the output path is empty");
  if (is_in_bucket(path)) return;
  const std::size_t end =
      lowercase(path).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-");
  if (end == 0 || end == std::string::npos || path.compare(end, 2, ":/") != 0) return;
  // Python's pathlib turns "s3://" into "s3:/".
  if (path.compare(end, 3, "://") != 0 && is_folder(path.substr(0, end + 1))) return;
  throw misuse("cannot write to " + printable(without_secrets(path)) + ", which is a URL",
               {"output_is_url", "give a local path or s3://BUCKET/KEY as the output."});
}

// libstdc++ 12's create_directories crashes if another process makes a folder at the same moment.
void make_folders_for(const std::string& file) {
  if (is_folder(parent_of(file) + ".")) return;
  for (std::size_t end = file.find('/', 1); end != std::string::npos;
       end = file.find('/', end + 1)) {
    const std::string folder = file.substr(0, end);
    if (::mkdir(folder.c_str(), ACCESSPERMS) == 0) continue;
    const int cause = errno == EEXIST ? ENOTDIR : errno;
    if (!is_folder(folder)) throw refused("write", file, cause);
  }
}

void require_space(const OutputPath& file, std::uint64_t size) {
  struct statvfs disk{};
  if (file.is_stream || ::statvfs(file.staging_folder().c_str(), &disk) != 0) return;
  const std::uint64_t available = disk.f_bavail * disk.f_frsize;
  if (disk.f_blocks == 0 || size <= available) return;  // Some file systems do not say.
  throw refused("write", file.path, ENOSPC,
                {"disk_full", fmt::format("the output takes {}, and the disk has {} free.",
                                          human_bytes(size), human_bytes(available))});
}

std::string hidden_name_in(const std::string& folder, std::string_view ending) {
  std::random_device random;
  return join_path(folder, fmt::format(".anyweights-{:08x}{:08x}.{}", random(), random(), ending));
}

Error already_exists(const std::string& path) {
  return {Error::Kind::io,
          printable(path) + " already exists.",
          {.hint = {"already_exists", "use " + option("force") + " to replace it."},
           .path = path,
           .system_error = EEXIST}};
}

PublishLock::PublishLock(const std::string& folder) : path_(join_path(folder, ".anyweights-lock")) {
  constexpr int kFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  while (true) {
    Descriptor file(::open(path_.c_str(), O_RDWR | O_CREAT | kFlags, DEFFILEMODE));
    if (!file.valid()) file = Descriptor(::open(path_.c_str(), O_RDONLY | kFlags));  // Another's.
    if (!file.valid()) return;
    while (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) {
        ::unlink(path_.c_str());
        return;
      }
      sleep_unless_stopped(std::chrono::milliseconds(1));
    }
    // The last holder has removed the file that it locked, and a third may have made a new one.
    struct stat held{};
    struct stat named{};
    if (::fstat(file.get(), &held) != 0) return;
    if (::lstat(path_.c_str(), &named) != 0 || held.st_ino != named.st_ino) continue;
    file_ = std::move(file);
    return;
  }
}

PublishLock::~PublishLock() {
  if (!file_.valid()) return;
  ::unlink(path_.c_str());
  ::flock(file_.get(), LOCK_UN);  // A forked child may have the descriptor too.
}

}  // namespace anyweights
