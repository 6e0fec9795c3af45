#include "io/remote.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>
#include <variant>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/pump.h"
#include "io/remote/hub.h"
#include "io/remote/web.h"

namespace anyweights {
namespace remote {

struct Visit::State {
  Listener listener;
  std::set<std::string> warned{};
  std::vector<std::string> unheard{};

  std::shared_ptr<const Settings> settings{};
  std::map<std::string, std::unique_ptr<Site>> sites{};  // By their roots.
  std::map<std::string, std::variant<Opened, Error>> files{};
  std::set<std::string> guessed{};  // Folders whose files we can only guess at.
};

namespace {

thread_local Visit::State* current = nullptr;

struct Place {
  const Site& site;
  std::string member;

  std::string name() const { return site.root() + member; }
};

// "./a", "a/." and "a/" are "a".
std::string tidied(std::string_view member) {
  std::string tidy;
  while (!member.empty()) {
    const std::string_view part = member.substr(0, member.find('/'));
    if (!part.empty() && part != ".") tidy = join_path(tidy, part);
    member.remove_prefix(std::min(member.size(), part.size() + 1));
  }
  return tidy;
}

Place find(const std::string& name) {
  for (std::string root = join_path(name, ""); current != nullptr && !root.empty();
       root = parent_of(root.substr(0, root.size() - 1))) {
    const auto found = current->sites.find(root);
    if (found == current->sites.end()) continue;
    const std::string member = tidied(name.substr(std::min(root.size(), name.size())));
    if (member.empty() || is_tidy_path(member)) return {*found->second, member};
  }
  throw unsupported(without_secrets(name), "is a URL, where only a path will do",
                    "download the file first.");
}

std::variant<Opened, Error> try_to_open(const Place& place) {
  try {
    return place.site.open(place.member);
  } catch (const Error& error) {
    return error;
  }
}

const std::variant<Opened, Error>& outcome_of(const Place& place) {
  auto found = current->files.find(place.name());
  if (found == current->files.end()) {
    found = current->files.emplace(place.name(), try_to_open(place)).first;
  }
  return found->second;
}

std::string enter_web(const Url& url, Visit::State& state) {
  const std::string root = WebFolder::root_of(url);
  std::unique_ptr<Site>& site = state.sites[root];
  if (!site) site = std::make_unique<WebFolder>(url, state.settings);
  const std::string member = dynamic_cast<WebFolder&>(*site).adopt(url);
  if (member.empty()) state.guessed.insert(root);
  if (!url.query.empty()) state.files.erase(root + member);  // It may have been a neighbour.
  return root + member;
}

// As in the hub's own library, the cache stands in when the hub is down.
std::string enter_hub(const HubAddress& address, Visit::State& state) {
  const std::string root = address.root();
  std::string name = address.path.empty() ? root.substr(0, root.size() - 1) : root + address.path;
  if (state.settings->offline) {
    if (auto path = cached_path(address, *state.settings)) return std::move(*path);
    throw Request{name, {}, state.settings}.failure(
        "HF_HUB_OFFLINE is set, and it is not in the cache at " + printable(state.settings->cache),
        "unset HF_HUB_OFFLINE, or fetch it with `hf download` first.", ENOENT);
  }
  try {
    if (!state.sites.contains(root)) {
      state.sites.emplace(root, open_repository(address, state.settings));
    }
  } catch (const Error& error) {
    auto path = is_outage(error) ? cached_path(address, *state.settings) : std::nullopt;
    if (!path) throw;
    warn(std::string(error.what()) + " The copy in the cache is used, which may be older.");
    return std::move(*path);
  }
  return name;
}

}  // namespace

Visit::Visit(Listener listener)
    : own_(current == nullptr ? std::make_unique<State>(std::move(listener)) : nullptr),
      state_(own_ ? own_.get() : current) {
  current = state_;
}

Visit::~Visit() {
  if (own_) current = nullptr;
}

std::string Visit::enter(const std::string& path) const {
  if (!is_url(path)) return path;
  auto& settings = state_->settings;
  if (!settings) settings = std::make_shared<Settings>(Settings::from_environment());
  if (lowercase(path).starts_with("hf:")) return enter_hub(HubAddress::parse(path), *state_);

  const std::optional<Url> url = Url::parse(path);
  if (!url) throw misuse(quote(without_secrets(path)) + " is not a valid URL", "check its host.");
  const bool is_public_hub = url->origin() == kPublicHub && settings->is_hub(*url);
  const auto address = is_public_hub ? HubAddress::of_page(*url) : std::nullopt;
  return address ? enter_hub(*address, *state_) : enter_web(*url, *state_);
}

std::vector<std::string> Visit::take_warnings() const { return std::exchange(state_->unheard, {}); }

void warn(const std::string& warning) {
  if (current == nullptr || !current->warned.insert(warning).second) return;
  current->listener ? current->listener(warning) : current->unheard.push_back(warning);
}

Source open(const std::string& name) {
  const auto& outcome = outcome_of(find(name));
  if (const Error* error = std::get_if<Error>(&outcome)) throw Error(*error);
  const auto& opened = std::get<Opened>(outcome);
  std::ranges::for_each(opened.warnings, warn);
  return {name, opened.file};
}

std::string version_of(const std::string& name) {
  const auto* opened = std::get_if<Opened>(&outcome_of(find(name)));
  return opened != nullptr ? opened->version : std::string();
}

bool exists(const std::string& name) {
  const Place place = find(name);
  if (is_folder(name)) return true;
  if (const auto* files = place.site.files())
    return std::ranges::binary_search(*files, place.member);

  // To a wrong guess, some servers answer with a friendly page, and object stores with 403.
  const bool is_guess = current->guessed.contains(place.site.root());
  const auto& outcome = outcome_of(place);
  if (const auto* opened = std::get_if<Opened>(&outcome)) return !(is_guess && opened->is_page);
  const auto& error = std::get<Error>(outcome);
  const int code = error.details().system_error;
  if (code != ENOENT && code != EACCES) throw Error(error);
  return code == EACCES && !is_guess;  // So that opening it says why.
}

bool is_folder(const std::string& name) {
  const Place place = find(name);
  const auto* files = place.site.files();
  if (place.member.empty() || files == nullptr) return place.member.empty();
  const auto first = std::ranges::lower_bound(*files, place.member + "/");
  return first != files->end() && first->starts_with(place.member + "/");
}

void expect(std::span<const std::string> names) {
  constexpr std::size_t kMostAtOnce = 256;  // What the first requests bring must fit in memory.
  std::vector<Place> places;
  for (const std::string& name : names) {
    Place place = find(name);
    if (places.size() < kMostAtOnce && !current->files.contains(place.name())) {
      places.push_back(std::move(place));
    }
  }
  std::vector<std::variant<Opened, Error>> outcomes(places.size());
  pump(std::vector(places.size(), Job{.traits = {.remote = true}}), {},
       [&](const Piece& piece, Scratch&) {
         auto& outcome = outcomes[piece.job] = try_to_open(places[piece.job]);
         const Error* error = std::get_if<Error>(&outcome);
         if (error != nullptr && is_outage(*error)) throw Error(*error);
       });
  for (std::size_t i = 0; i < places.size(); ++i) {
    current->files.emplace(places[i].name(), std::move(outcomes[i]));
  }
}

Listing list(const std::string& folder) {
  const Place place = find(folder);
  const std::string within = join_path(place.member, "");
  Listing listing;
  if (const auto* files = place.site.files()) {
    std::set<std::string> folders;
    for (auto at = std::ranges::lower_bound(*files, within);
         at != files->end() && at->starts_with(within); ++at) {
      const std::string rest = at->substr(within.size());
      const std::size_t slash = rest.find('/');
      if (slash == std::string::npos) listing.files.push_back(rest);
      if (slash != std::string::npos) folders.insert(rest.substr(0, slash));
    }
    listing.folders.assign(folders.begin(), folders.end());
    return listing;
  }
  current->guessed.insert(place.site.root());
  std::vector<std::string> guesses;
  for (const std::string_view file : WebFolder::usual_files()) {
    guesses.push_back(join_path(place.name(), file));
  }
  expect(guesses);
  for (const std::string& guess : guesses) {
    if (exists(guess)) listing.files.push_back(base_name(guess));
  }
  // If every guess was refused, the reason is worth more than an empty list.
  const auto* error = std::get_if<Error>(&outcome_of(find(guesses.front())));
  if (listing.files.empty() && error != nullptr && error->details().system_error == EACCES) {
    throw Error(*error);
  }
  return listing;
}

bool has_listing(const std::string& folder) {
  return !is_url(folder) || find(folder).site.files() != nullptr;
}

void require_listing(const std::string& folder) {
  if (!has_listing(folder)) {
    throw unsupported(folder, "is a folder on a web server, which cannot be listed",
                      "give the URLs of its files, or download it first.");
  }
}

}  // namespace remote

bool is_url(std::string_view path) {
  const std::string start = lowercase(path.substr(0, std::string_view("https://").size()));
  return start.starts_with("https://") || start.starts_with("http://") ||
         start.starts_with("hf://");
}

std::string without_secrets(const std::string& path) {
  if (!is_url(path) || lowercase(path).starts_with("hf:")) return path;
  std::string shown = path.substr(0, path.find_first_of("?#"));
  const std::size_t host = shown.find("//") + 2;
  const std::size_t at = shown.rfind('@', shown.find('/', host));
  return at == std::string::npos ? shown : shown.erase(host, at + 1 - host);
}

Source open_given(const std::string& path) {
  const remote::Visit visit;
  return open_file(visit.enter(path));
}

void require_local(const std::string& path) {
  if (is_url(path)) {
    throw misuse("cannot write to " + printable(without_secrets(path)) + ", which is a URL",
                 "give a local path as the output, and upload that.");
  }
}

}  // namespace anyweights
