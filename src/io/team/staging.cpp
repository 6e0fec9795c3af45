#include "io/team/staging.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <ranges>
#include <set>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/file.h"
#include "io/publish.h"
#include "io/sink.h"
#include "io/system/system.h"

namespace anyweights {
namespace {

namespace fs = std::filesystem;

using Inode = std::pair<dev_t, ino_t>;

std::optional<Inode> inode_of(const std::string& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return std::nullopt;
  return Inode{status.st_dev, status.st_ino};
}

std::set<std::optional<Inode>> inodes_of(const std::vector<std::string>& paths) {
  std::set<std::optional<Inode>> inodes;
  for (const std::string& path : paths) inodes.insert(inode_of(path));
  return inodes;
}

bool has_size(const std::string& path, std::uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

bool is_newer(const std::string& path, const std::string& other) {
  std::error_code error;
  return fs::last_write_time(path, error) > fs::last_write_time(other, error);
}

void flush_folder_of(const std::string& path) {
  const std::string folder = join_path(parent_of(path), ".");
  const Descriptor entries(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (entries.valid() && os::flush(entries.get()) != 0 && errno != EINVAL) {
    throw refused("write", path, errno);
  }
}

}  // namespace

bool is_shard(const OutputFile& file) { return ShardName::parse(base_name(file.path)).has_value(); }

TeamStaging::TeamStaging(const Output& output, std::string key)
    : output_(output), key_(std::move(key)) {
  // A sidecar may be named like a shard too, but those come before the shards.
  const auto shards_first = std::views::reverse(output.files);
  const std::string& path = std::ranges::find_if(shards_first, is_shard)->path;
  const ShardName name = ShardName::parse(base_name(path)).value_or(ShardName());
  folder_ = fmt::format("{}.{}{}.unfinished", parent_of(path), name.stem, name.extension);
}

std::string TeamStaging::path_of(std::size_t file) const {
  return join_path(folder_, fmt::format("{}-{}", key_, file));
}

std::vector<std::string> TeamStaging::waiting() const {
  if (!inode_of(folder_)) return {};
  // What lies in it gets removed, so it must not be the way to anywhere else.
  if (std::error_code error; fs::is_symlink(folder_, error)) throw refused("write", folder_, ELOOP);
  std::vector<std::string> paths = LocalFolder(folder_).list();
  for (std::string& path : paths) path = join_path(folder_, path);
  return paths;
}

// What readers open comes first.
std::vector<std::string> TeamStaging::taken_names() const {
  std::vector<std::string> paths = {output_.files.back().path};
  for (std::string& path : output_.outdated()) paths.push_back(std::move(path));
  for (const OutputFile& file : std::span(output_.files).first(output_.files.size() - 1)) {
    paths.push_back(file.path);
  }
  std::erase_if(paths, [](const std::string& path) { return !inode_of(path); });
  return paths;
}

std::vector<std::string> TeamStaging::in_the_way() const {
  const auto unfinished = inodes_of(waiting());
  std::vector<std::string> paths = taken_names();
  std::erase_if(paths,
                [&](const std::string& path) { return unfinished.contains(inode_of(path)); });
  return paths;
}

std::vector<bool> TeamStaging::sweep() const {
  std::vector<std::string> stale = waiting();
  std::vector<bool> kept(output_.files.size());
  for (std::size_t i = 0; i < kept.size(); ++i) {
    const auto is_there = [&](const std::string& path) {
      return std::ranges::binary_search(stale, path);
    };
    kept[i] = is_shard(output_.files[i]) && is_there(path_of(i)) && is_there(losses_of(i)) &&
              has_size(path_of(i), output_.files[i].size()) && !is_newer(path_of(i), losses_of(i));
    if (!kept[i]) continue;
    std::erase(stale, path_of(i));
    std::erase(stale, losses_of(i));
  }
  const auto stale_inodes = inodes_of(stale);
  for (const std::string& path : taken_names()) {
    if (stale_inodes.contains(inode_of(path))) remove_file(path);
  }
  std::ranges::for_each(stale, remove_file);
  make_folders_for(path_of(0));
  return kept;
}

void TeamStaging::show(std::size_t file) const {
  if (file + 1 == output_.files.size() || !is_shard(output_.files[file])) return;
  // If this fails, `publish` will find a way or say why not.
  [[maybe_unused]] const int failed =
      ::link(path_of(file).c_str(), output_.files[file].path.c_str());
}

void TeamStaging::require_all() const {
  // Listing the folder also makes a network file system forget that a name was missing.
  const std::vector<std::string> paths = waiting();
  for (std::size_t i = 0; i < output_.files.size(); ++i) {
    const OutputFile& file = output_.files[i];
    if (std::ranges::binary_search(paths, path_of(i)) && has_size(path_of(i), file.size()))
      continue;
    throw Error(
        Error::Kind::io,
        fmt::format("rank 0 cannot find {}, which another rank wrote.", printable(file.path)),
        {.hint = "the output must lie on storage that all ranks share, and only one job "
                 "may write it at a time."});
  }
}

std::vector<std::string> TeamStaging::publish(bool replace) const {
  const PublishLock lock(parent_of(folder_));
  std::vector<std::string> outdated = output_.outdated();
  if (!replace) require_vacant({}, in_the_way());
  // The old model goes first, so that no moment leaves a mixture of the two.
  for (std::size_t i = 0; i < output_.files.size(); ++i) {
    if (struct stat old{};
        ::stat(output_.files[i].path.c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
      ::chmod(path_of(i).c_str(), old.st_mode & ACCESSPERMS);  // Some file systems have no modes.
    }
  }
  for (const std::string& path : in_the_way()) {
    // What lies behind a linked subfolder is not ours, and is out of the way once the link is gone.
    if (!OutputPath(path, output_.named).linked_folder) remove_file(path);
  }

  for (std::size_t i = 0; i < output_.files.size(); ++i) {
    const std::string& path = output_.files[i].path;
    const std::string staged = path_of(i);
    make_folders_for(path);
    if (i + 1 == output_.files.size()) {
      flush_folder_of(path);
    } else if (inode_of(path) == inode_of(staged) || ::link(staged.c_str(), path.c_str()) == 0) {
      continue;
    }
    if (::rename(staged.c_str(), path.c_str()) != 0) throw refused("write", path, errno);
  }
  flush_folder_of(output_.files.back().path);
  std::error_code error;
  fs::remove_all(folder_, error);
  if (error) throw refused("remove", folder_, error.value());
  return outdated;
}

}  // namespace anyweights
