#include "formats/common/revision.h"

#include <filesystem>
#include <set>
#include <system_error>

#include "core/errors.h"
#include "io/directory.h"
#include "io/file.h"

namespace anyweights {
namespace {

// Files are told apart by name and not by inode: two links to one blob become two files.
std::string key_of(const std::string& path) {
  return std::filesystem::path(path).lexically_normal();
}

}  // namespace

Splices& Revision::file(const std::string& path) {
  const std::string key = key_of(path);
  const auto known = files_.find(key);
  if (known != files_.end()) return known->second;
  return files_.emplace(key, file_system_.open(path).bytes).first->second;
}

Revision::Site Revision::site_of(const Bytes& stored) {
  const std::optional<Bytes::Location> location = stored.location();
  if (!location) {
    throw unsupported("the model", "is not stored in plain files, so it cannot be rewritten");
  }
  const auto file = files_.try_emplace(key_of(location->file->path()), location->file).first;
  return {&file->second, {location->offset, stored.size()}};
}

BytesPtr Revision::revised(const BytesPtr& stored) {
  if (stored->size() == 0) return stored;
  const auto [file, range] = site_of(*stored);
  return file->touches(range) ? file->bytes(range) : stored;
}

std::vector<std::string> Revision::changed_besides(std::span<const std::string> paths) const {
  std::set<std::string> changed;
  for (const auto& [key, file] : files_) {
    if (file.touches(file.whole())) changed.insert(key);
  }
  for (const std::string& path : paths) changed.erase(key_of(path));
  return {changed.begin(), changed.end()};
}

std::string full_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::absolute(parent_of(path) + ".", error);
  return (std::filesystem::weakly_canonical(folder, error) / base_name(path)).lexically_normal();
}

}  // namespace anyweights
