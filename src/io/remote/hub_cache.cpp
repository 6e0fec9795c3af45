#include "io/remote/hub_cache.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <simdjson.h>

#include <algorithm>
#include <cerrno>

#include "core/text.h"
#include "io/directory.h"
#include "io/paths.h"

namespace anyweights::remote {
namespace {

std::string cached_commit(const HubAddress& address, const Settings& settings) {
  const std::string revision = address.revision_or_main();
  return is_hash(revision) ? revision
                           : first_word_of(cache_of(address, settings) + "refs/" + revision);
}

// Sorted. Only `snapshot_download` leaves a listing, and its library passes over a damaged one.
std::vector<std::string> files_in_listing(const std::string& path) {
  constexpr std::uint64_t kLongestListing = 600'000'000;
  std::vector<std::string> names;
  if (is_missing(path)) return names;
  const std::string text = read_string(*open_file(path).bytes, 0, kLongestListing);
  simdjson::dom::parser parser;
  simdjson::dom::object files;
  if (parser.parse(text)["files"].get(files) != simdjson::SUCCESS) return names;
  for (const auto file : files) {
    if (is_tidy_path(file.key)) names.emplace_back(file.key);
  }
  std::ranges::sort(names);
  return names;
}

class PartialSnapshot final : public Site {
 public:
  PartialSnapshot(const HubAddress& address, const std::shared_ptr<const Settings>& settings)
      : Site(address.root()),
        settings_(settings),
        commit_(cached_commit(address, *settings)),
        folder_(fmt::format("{}snapshots/{}/", cache_of(address, *settings), commit_)),
        names_(files_in_listing(
            fmt::format("{}trees/{}.json", cache_of(address, *settings), commit_))) {}

  bool lacks_any_under(const std::string& path) const {
    return std::ranges::any_of(names_, [&](const std::string& name) {
      return name.starts_with(join_path(path, "")) && is_missing(folder_ + name);
    });
  }

  const std::vector<std::string>* files() const override { return &names_; }

  Opened open(const std::string& member) const override {
    if (is_missing(folder_ + member)) {
      throw Request{root() + member, {}, settings_}.failure(
          "the hub cannot be asked, and the cache has only other files of the repository",
          "fetch it with `hf download`. Or open what the cache has, as " + printable(folder_),
          ENOENT);
    }
    Opened opened = open_copy(root() + member, folder_ + member);
    opened.version = commit_ + " " + member;
    return opened;
  }

 private:
  std::shared_ptr<const Settings> settings_;
  std::string commit_;
  std::string folder_;
  std::vector<std::string> names_;
};

}  // namespace

bool is_hash(const std::string& text) {
  static const RE2 pattern("[0-9a-f]{40}|[0-9a-f]{64}");
  return RE2::FullMatch(text, pattern);
}

std::string cache_of(const HubAddress& address, const Settings& settings) {
  return join_path(settings.cache,
                   fmt::format("{}--{}--{}/", address.kind, address.owner, address.name));
}

std::optional<std::string> cached_path(const HubAddress& address, const Settings& settings) {
  const std::string commit = cached_commit(address, settings);
  const std::string path = fmt::format("{}snapshots/{}{}{}", cache_of(address, settings), commit,
                                       address.path.empty() ? "" : "/", address.path);
  return is_hash(commit) && !is_missing(path) ? std::optional(path) : std::nullopt;
}

std::unique_ptr<Site> open_partial_snapshot(const HubAddress& address,
                                            const std::shared_ptr<const Settings>& settings) {
  if (!cached_path(address, *settings)) return nullptr;
  auto snapshot = std::make_unique<PartialSnapshot>(address, settings);
  if (!snapshot->lacks_any_under(address.path)) return nullptr;
  return snapshot;
}

}  // namespace anyweights::remote
