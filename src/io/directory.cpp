#include "io/directory.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "io/file.h"
#include "io/prefetch.h"

namespace anyweights {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> list_folder(const std::string& path, bool folders) {
  std::vector<std::string> names;
  std::error_code error;
  fs::directory_iterator entry(path.empty() ? "." : path, error);
  for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
    std::error_code dangling;
    if (folders ? entry->is_directory(dangling) : entry->is_regular_file(dangling)) {
      names.push_back(entry->path().filename());
    }
  }
  if (error) throw refused("list", path, error.value());
  std::ranges::sort(names);
  return names;
}

// In a Hugging Face cache, CACHE/models--X/snapshots/REVISION/file links to a blob within CACHE.
fs::path cache_around(const fs::path& folder) {
  for (fs::path at = folder; at.has_relative_path(); at = at.parent_path()) {
    const fs::path repository = at.parent_path();
    const std::string name = repository.filename();
    const bool is_repository =
        name.find("--") != std::string::npos &&
        has_word("models datasets spaces kernels", name.substr(0, name.find("--")));
    if (at.filename() == "snapshots" && is_repository) {
      return repository.parent_path();
    }
  }
  return folder;
}

// A script that was written for Windows leaves files with such names as "C:\logs\run.txt" here.
bool is_one_local_name(const Directory& directory, const std::string& member) {
  return dynamic_cast<const LocalFolder*>(&directory) != nullptr && member != ".." &&
         member.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

}  // namespace

bool Directory::contains(const std::string& member) const {
  if (leaves_its_folder(member) || is_url(member)) {
    if (is_one_local_name(*this, member) && has(member)) return true;
    throw damaged(name_.empty() ? "." : name_,
                  "a file in it refers to " + quote(member) + ", which lies outside of it",
                  "a model may only name files in its own folder. Do not trust this one.");
  }
  return has(member);
}

Source Directory::open(const std::string& member) const {
  if (!contains(member)) {
    throw damaged(name_.empty() ? "." : name_, quote(member) + " is missing from it");
  }
  return get(member);
}

void Directory::require_listing() const {
  if (has_listing()) return;
  throw unsupported(name_, "is a folder on a web server, which cannot be listed",
                    "give the URLs of its files, or download it first.");
}

std::vector<std::string> LocalFolder::list() const { return list_folder(name(), false); }

std::vector<std::string> LocalFolder::subfolders() const { return list_folder(name(), true); }

std::shared_ptr<const Folder> LocalFolder::subfolder(const std::string& member) const {
  return std::make_shared<LocalFolder>(join_path(name(), member));
}

bool LocalFolder::leads_outside(const std::string& member) const {
  std::error_code error;
  const fs::path home = cache_around(fs::canonical(join_path(name(), "."), error));
  const fs::path target = fs::canonical(join_path(name(), member), error);
  return error || !target.string().starts_with(join_path(home.string(), ""));
}

bool LocalFolder::links_away(const std::string& member, const std::string& model) const {
  if (!leads_outside(member)) return false;
  std::error_code error;
  const fs::path home = fs::canonical(join_path(name(), model), error).parent_path();
  const fs::path target = fs::canonical(join_path(name(), member), error);
  return home.empty() || !target.string().starts_with(join_path(home.string(), ""));
}

bool LocalFolder::has(const std::string& member) const {
  return !is_missing(join_path(name(), member));
}

Source LocalFolder::get(const std::string& member) const {
  return open_file(join_path(name(), member));
}

Archive::Archive(std::string name, Members members)
    : Directory(std::move(name)), members_(std::move(members)) {
  names_.reserve(members_.size());
  for (const auto& entry : members_) names_.push_back(entry.first);
}

Source Archive::get(const std::string& member) const {
  const auto& [key, bytes] = *members_.find(member);
  opened_.insert(key);
  return {join_path(name(), member), bytes};
}

void Archive::expect(std::span<const std::string> members) const {
  std::vector<BytesPtr> wanted;
  for (const std::string& member : members) {
    if (const auto found = members_.find(member); found != members_.end())
      wanted.push_back(found->second);
  }
  prefetch_starts(wanted);
}

Archive::Members Archive::unopened() const {
  Members rest = members_;
  std::erase_if(rest, [&](const auto& member) { return opened_.contains(member.first); });
  return rest;
}

Listing listing_among(std::span<const std::string> paths, const std::string& folder) {
  Listing listing;
  for (auto at = std::ranges::lower_bound(paths, folder);
       at != paths.end() && at->starts_with(folder);) {
    const std::string name =
        at->substr(folder.size(), at->find('/', folder.size()) - folder.size());
    const bool is_file = folder.size() + name.size() == at->size();
    (is_file ? listing.files : listing.folders).push_back(name);
    // '0' follows the slash.
    at = is_file ? at + 1 : std::lower_bound(at, paths.end(), folder + name + "0");
  }
  std::ranges::sort(listing.folders);
  return listing;
}

Listing listing_in(const Directory& directory, const std::string& folder) {
  if (const auto* archive = dynamic_cast<const Archive*>(&directory))
    return listing_among(archive->names(), folder);
  const auto& top = dynamic_cast<const Folder&>(directory);
  if (folder.empty()) return {top.list(), top.subfolders()};
  const std::string name = without_end(folder, "/");
  if (!top.contains(name) || top.leads_outside(name)) return {};
  const std::shared_ptr<const Folder> below = top.subfolder(name);
  return {below->list(), below->subfolders()};
}

bool is_folder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

bool is_missing(const std::string& path) {
  std::error_code error;
  // A file that may not be looked at counts as there, so that opening it says why.
  return !fs::exists(path, error) && error != std::errc::permission_denied;
}

bool is_same_file(const std::string& a, const std::string& b) {
  if (is_url(a) || is_url(b)) return without_end(a, "/") == without_end(b, "/");
  std::error_code error;
  return fs::equivalent(a.empty() ? "." : a, b.empty() ? "." : b, error);
}

bool is_in_hub_cache(const std::string& folder) {
  std::error_code error;
  const fs::path real = fs::canonical(join_path(folder, "."), error);
  return cache_around(real) != real;
}

}  // namespace anyweights
