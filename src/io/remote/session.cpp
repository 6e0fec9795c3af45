#include "io/remote/session.h"

#include <algorithm>
#include <cerrno>

#include "core/errors.h"
#include "core/text.h"
#include "io/paths.h"
#include "io/pump.h"
#include "io/remote/bucket_folder.h"
#include "io/remote/hub.h"
#include "io/remote/hub_cache.h"
#include "io/remote/web.h"

namespace anyweights {
namespace remote {

class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> listener)
      : listener_(std::move(listener)) {}

  void add(const std::string& warning) {
    std::unique_lock lock(mutex_);
    if (!given_.insert(warning).second) return;
    if (!listener_) return unheard_.push_back(warning);
    lock.unlock();
    listener_(warning);
  }

  std::vector<std::string> take_unheard() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(unheard_, {});
  }

 private:
  const std::function<void(const std::string&)> listener_;
  std::mutex mutex_;
  std::set<std::string> given_;
  std::vector<std::string> unheard_;
};

}  // namespace remote

namespace {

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

}  // namespace

std::shared_ptr<RemoteSession> start_remote_session(
    std::function<void(const std::string&)> on_warning) {
  return std::make_shared<RemoteSession>(std::move(on_warning));
}

RemoteSession::RemoteSession(std::function<void(const std::string&)> on_warning)
    : warnings_(std::make_shared<remote::Warnings>(std::move(on_warning))) {}

std::vector<std::string> RemoteSession::take_warnings() { return warnings_->take_unheard(); }

RemoteSession::Member RemoteSession::find(const std::string& name) const {
  for (std::string root = join_path(name, ""); !root.empty();
       root = parent_of(root.substr(0, root.size() - 1))) {
    const auto found = sites_.find(root);
    if (found == sites_.end()) continue;
    const std::string path = tidied(name.substr(std::min(root.size(), name.size())));
    if (path.empty() || remote::is_tidy_path(path)) return {*found->second, path};
  }
  throw not_a_path(name);
}

RemoteSession::Outcome RemoteSession::Member::try_to_open() const {
  try {
    return site.open(path);
  } catch (const Error& error) {
    return error;
  }
}

const RemoteSession::Outcome& RemoteSession::outcome_of(const Member& member) {
  auto found = files_.find(member.name());
  if (found == files_.end()) found = files_.emplace(member.name(), member.try_to_open()).first;
  return found->second;
}

std::string RemoteSession::enter_web(const remote::Url& url) {
  const std::string root = remote::WebFolder::root_of(url);
  std::unique_ptr<remote::Site>& site = sites_[root];
  if (!site) site = std::make_unique<remote::WebFolder>(url, settings_);
  const std::string member = dynamic_cast<remote::WebFolder&>(*site).adopt(url);
  if (member.empty()) guessed_.insert(root);
  if (!url.query.empty()) files_.erase(root + member);  // It may have been a neighbour.
  return root + member;
}

std::string RemoteSession::enter_bucket(const remote::BucketAddress& address) {
  const remote::BucketAddress folder{address.bucket, parent_of(address.key)};
  if (!sites_.contains(folder.text()))
    sites_.emplace(folder.text(), remote::open_bucket_folder(folder, settings_));
  return address.text();
}

std::optional<std::string> RemoteSession::enter_cache(const remote::HubAddress& address) {
  auto partial = open_partial_snapshot(address, settings_);
  if (!partial) return cached_path(address, *settings_);
  sites_.emplace(address.root(), std::move(partial));
  return address.text();
}

// As in the hub's own library, the cache stands in when the hub is down or wants a login.
std::string RemoteSession::enter_hub(const remote::HubAddress& address) {
  if (settings_->offline) {
    if (auto name = enter_cache(address)) return std::move(*name);
    throw remote::Request{address.text(), {}, settings_}.failure(
        "HF_HUB_OFFLINE is set, and it is not in the cache at " + printable(settings_->cache),
        "unset HF_HUB_OFFLINE, or fetch it with `hf download` first.", ENOENT);
  }
  try {
    const std::string root = address.root();
    if (!sites_.contains(root)) sites_.emplace(root, open_repository(address, settings_));
  } catch (const Error& error) {
    const bool may_stand_in = remote::is_outage(error) || error.details().system_error == EACCES;
    auto name = may_stand_in ? enter_cache(address) : std::nullopt;
    if (!name) throw;
    warnings_->add(error.message() + " The copy in the cache is used, which may be older.");
    return std::move(*name);
  }
  return address.text();
}

std::string RemoteSession::enter(const std::string& url) {
  const std::scoped_lock lock(mutex_);
  if (!settings_) {
    remote::Settings settings = remote::Settings::from_environment();
    settings.warn = [warnings = warnings_](const std::string& text) { warnings->add(text); };
    settings_ = std::make_shared<remote::Settings>(std::move(settings));
  }
  if (is_in_bucket(url)) return enter_bucket(remote::BucketAddress::parse(url));
  if (lowercase(url).starts_with("hf:")) return enter_hub(remote::HubAddress::parse(url));

  const std::optional<remote::Url> parsed = remote::Url::parse(url);
  if (!parsed) throw misuse(quote(without_secrets(url)) + " is not a valid URL", "check its host.");
  const auto address = remote::HubAddress::of_page(*parsed, settings_->endpoint);
  return address ? enter_hub(*address) : enter_web(*parsed);
}

Source RemoteSession::open(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const Outcome& outcome = outcome_of(find(name));
  if (const Error* error = std::get_if<Error>(&outcome)) throw Error(*error);
  const auto& opened = std::get<remote::Opened>(outcome);
  for (const std::string& warning : opened.warnings) warnings_->add(warning);
  return {name, opened.file};
}

std::string RemoteSession::version_of(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto* opened = std::get_if<remote::Opened>(&outcome_of(find(name)));
  return opened != nullptr ? opened->version : std::string();
}

bool RemoteSession::exists(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const Member member = find(name);
  const std::optional<bool> is_listed =
      member.path.empty() ? true : member.site.has_file(member.path);
  if (is_listed) return *is_listed || is_folder(name);

  // To a wrong guess, some servers answer with a friendly page, and object stores with 403.
  const bool is_guess = guessed_.contains(member.site.root());
  const Outcome& outcome = outcome_of(member);
  if (const auto* opened = std::get_if<remote::Opened>(&outcome)) {
    return !(is_guess && opened->is_page);
  }
  const auto& error = std::get<Error>(outcome);
  const int code = error.details().system_error;
  if (code != ENOENT && code != EACCES) throw Error(error);
  if (is_folder(name)) return true;
  return code == EACCES && !is_guess;  // So that opening it says why.
}

bool RemoteSession::is_folder(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const Member member = find(name);
  return member.path.empty() || member.site.has_folder(member.path);
}

void RemoteSession::expect(std::span<const std::string> names) {
  constexpr std::size_t kMostAtOnce = 256;  // What the first requests bring must fit in memory.
  const std::scoped_lock lock(mutex_);
  std::vector<Member> members;
  for (const std::string& name : names) {
    Member member = find(name);
    if (members.size() < kMostAtOnce && !files_.contains(member.name())) {
      members.push_back(std::move(member));
    }
  }
  std::vector<Outcome> outcomes(members.size());
  pump(std::vector(members.size(), Job{.traits = {.remote = true}}), {},
       [&](const Piece& piece, Scratch&) {
         const Outcome& outcome = outcomes[piece.job] = members[piece.job].try_to_open();
         const Error* error = std::get_if<Error>(&outcome);
         if (error != nullptr && remote::is_outage(*error)) throw Error(*error);
       });
  for (std::size_t i = 0; i < members.size(); ++i) {
    files_.emplace(members[i].name(), std::move(outcomes[i]));
  }
}

Listing RemoteSession::list(const std::string& folder) {
  const std::scoped_lock lock(mutex_);
  const Member member = find(folder);
  if (member.site.has_listing()) return member.site.list(join_path(member.path, ""));
  Listing listing;
  guessed_.insert(member.site.root());
  std::vector<std::string> guesses;
  for (const std::string_view file : remote::WebFolder::usual_files()) {
    guesses.push_back(join_path(member.name(), file));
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

bool RemoteSession::has_listing(const std::string& folder) {
  const std::scoped_lock lock(mutex_);
  return find(folder).site.has_listing();
}

}  // namespace anyweights
