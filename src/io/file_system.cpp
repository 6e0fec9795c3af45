#include "io/file_system.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <tuple>

#include "core/names.h"
#include "io/file.h"
#include "io/remote/session.h"
#include "io/system/system.h"

namespace anyweights {
namespace {

class RemoteFolder final : public Folder {
 public:
  RemoteFolder(std::string name, std::shared_ptr<RemoteSession> session)
      : Folder(std::move(name)), session_(std::move(session)) {}

  std::vector<std::string> list() const override { return session_->list(name()).files; }
  std::vector<std::string> subfolders() const override { return session_->list(name()).folders; }
  bool has_listing() const override { return session_->has_listing(name()); }

  std::shared_ptr<const Folder> subfolder(const std::string& member) const override {
    return std::make_shared<RemoteFolder>(join_path(name(), member), session_);
  }

  void expect(std::span<const std::string> members) const override {
    std::vector<std::string> names;
    for (const std::string& member : members) {
      if (!leaves_its_folder(member) && !is_url(member)) names.push_back(join_path(name(), member));
    }
    session_->expect(names);
  }

 private:
  bool has(const std::string& member) const override {
    return session_->exists(join_path(name(), member));
  }
  Source get(const std::string& member) const override {
    return session_->open(join_path(name(), member));
  }

  std::shared_ptr<RemoteSession> session_;
};

}  // namespace

FileSystem::FileSystem(std::shared_ptr<RemoteSession> session)
    : session_(session ? std::move(session) : start_remote_session()) {}

std::string FileSystem::resolve(const std::string& given) const {
  return is_url(given) ? session_->enter(given) : given;
}

Source FileSystem::open(const std::string& name) const {
  return is_url(name) ? session_->open(name) : open_file(name);
}

std::shared_ptr<const Folder> FileSystem::folder(const std::string& name) const {
  if (is_url(name)) return std::make_shared<RemoteFolder>(name, session_);
  return std::make_shared<LocalFolder>(name);
}

bool FileSystem::is_folder(const std::string& name) const {
  return is_url(name) ? session_->is_folder(name) : anyweights::is_folder(name);
}

bool FileSystem::is_missing(const std::string& name) const {
  return is_url(name) ? !session_->exists(name) : anyweights::is_missing(name);
}

// No program can write to a file and keep its ctime.
std::optional<std::string> FileSystem::version_of(const std::string& name,
                                                  std::timespec opened) const {
  if (is_url(name)) {
    const std::string version = session_->version_of(name);
    return version.empty() ? std::nullopt : std::optional(version);
  }
  struct stat status{};
  if (::stat(name.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const auto [modified, changed] = os::times_of(status);
  const auto [seconds, nanoseconds] = changed;
  if (std::tie(seconds, nanoseconds) > std::tie(opened.tv_sec, opened.tv_nsec)) return {};
  return fmt::format("{} {} {}.{} {}.{} {}", status.st_ino, status.st_size, seconds, nanoseconds,
                     modified.tv_sec, modified.tv_nsec, base_name(name));
}

void FileSystem::take_warnings(Notes& notes) const {
  for (std::string& warning : session_->take_warnings()) notes.add("server", std::move(warning));
}

std::shared_ptr<const Folder> output_folder(const std::string& path) {
  if (!is_in_bucket(path))
    return is_folder(join_path(path, ".")) ? std::make_shared<LocalFolder>(path) : nullptr;
  const FileSystem files(nullptr);
  const std::string name = files.resolve(without_end(path, "/"));
  return files.is_folder(name) ? files.folder(name) : nullptr;
}

std::vector<std::string> files_in_output_folder(const std::string& path) {
  const std::shared_ptr<const Folder> folder = output_folder(path);
  std::vector<std::string> files = folder ? folder->list() : std::vector<std::string>();
  for (std::string& file : files) file = join_path(path, file);
  return files;
}

}  // namespace anyweights
