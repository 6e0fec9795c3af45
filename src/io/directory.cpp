#include "io/directory.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <system_error>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "io/file.h"
#include "io/remote.h"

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
    if (at.filename() == "snapshots" && repository.filename().string().starts_with("models--")) {
      return repository.parent_path();
    }
  }
  return folder;
}

bool leaves(const std::string& member) { return leaves_its_folder(member) || is_url(member); }

}  // namespace

bool Directory::contains(const std::string& member) const {
  if (leaves(member)) {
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

std::vector<std::string> Folder::list() const {
  return is_url(name()) ? remote::list(name()).files : list_folder(name(), false);
}

std::vector<std::string> Folder::subfolders() const {
  return is_url(name()) ? remote::list(name()).folders : list_folder(name(), true);
}

void Folder::expect(std::span<const std::string> members) const {
  if (!is_url(name())) return;
  std::vector<std::string> names;
  for (const std::string& member : members) {
    if (!leaves(member)) names.push_back(join_path(name(), member));
  }
  remote::expect(names);
}

bool Folder::leads_outside(const std::string& member) const {
  if (is_url(name())) return false;
  std::error_code error;
  const fs::path home = cache_around(fs::canonical(join_path(name(), "."), error));
  const fs::path target = fs::canonical(join_path(name(), member), error);
  return error || !target.string().starts_with(join_path(home.string(), ""));
}

bool Folder::links_away(const std::string& member, const std::string& model) const {
  if (!leads_outside(member)) return false;
  std::error_code error;
  const fs::path home = fs::canonical(join_path(name(), model), error).parent_path();
  const fs::path target = fs::canonical(join_path(name(), member), error);
  return home.empty() || !target.string().starts_with(join_path(home.string(), ""));
}

bool Folder::has(const std::string& member) const { return !is_missing(join_path(name(), member)); }

Source Folder::get(const std::string& member) const { return open_file(join_path(name(), member)); }

std::vector<std::string> Archive::list() const {
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const auto& entry : members_) names.push_back(entry.first);
  return names;
}

Source Archive::get(const std::string& member) const {
  return {join_path(name(), member), members_.at(member)};
}

std::string parent_of(std::string_view path) {
  return std::string(path.substr(0, path.rfind('/') + 1));
}

std::string base_name(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::string join_path(std::string_view folder, std::string_view name) {
  std::string path(folder);
  if (!path.empty() && !path.ends_with('/')) path += '/';
  return path.append(name);
}

std::string extension_of(std::string_view path) {
  const std::string name = base_name(path);
  const std::size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : lowercase(name.substr(dot));
}

bool is_folder(const std::string& path) {
  std::error_code error;
  return is_url(path) ? remote::is_folder(path) : fs::is_directory(path, error);
}

bool is_missing(const std::string& path) {
  if (is_url(path)) return !remote::exists(path);
  std::error_code error;
  // A file that may not be looked at counts as there, so that opening it says why.
  return !fs::exists(path, error) && error != std::errc::permission_denied;
}

std::optional<ShardName> ShardName::parse(std::string_view name) {
  constexpr std::size_t kDigits = 5;
  const std::size_t of = name.rfind("-of-");
  if (of == std::string_view::npos || of <= kDigits || name.size() < of + 4 + kDigits) {
    return std::nullopt;
  }
  ShardName shard{std::string(name.substr(0, of - kDigits - 1)), 0, 0,
                  std::string(name.substr(of + 4 + kDigits))};
  std::from_chars(&name[of - kDigits], &name[of], shard.number);
  std::from_chars(&name[of + 4], &name[of + 4] + kDigits, shard.count);
  const bool valid = shard.number >= 1 && shard.number <= shard.count && shard.text() == name;
  return valid ? std::optional(shard) : std::nullopt;
}

std::string ShardName::text() const {
  return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, extension);
}

}  // namespace anyweights
