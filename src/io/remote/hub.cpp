#include "io/remote/hub.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <simdjson.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <set>

#include "core/text.h"
#include "io/remote/hub_cache.h"

namespace anyweights::remote {
namespace {

// Of all answers about one repository together. A million files take a third of it.
constexpr std::uint64_t kMostAnswerBytes = 600'000'000;
constexpr std::uint64_t kLongestAnswer = 64 << 20;

std::string text_at(simdjson::dom::element parent, std::string_view pointer) {
  std::string_view text;
  return parent.at_pointer(pointer).get(text) == simdjson::SUCCESS ? std::string(text) : "";
}

class Repository final : public Site {
 public:
  Repository(const HubAddress& address, const std::shared_ptr<const Settings>& settings)
      : Site(address.root()),
        address_(address),
        settings_(settings),
        commit_(address.revision_or_main()) {
    if (!is_hash(commit_)) find_commit();
    list_files();
  }

  const std::vector<std::string>* files() const override { return &names_; }

  Opened open(const std::string& member) const override {
    Request request{root() + member,
                    on_hub(fmt::format("/{}/resolve/{}/{}", address_.repository(), commit_,
                                       percent_encoded(member, "/"))),
                    settings_};
    const auto found = entries_.find(member);
    if (found == entries_.end()) {
      throw request.failure("the repository has no such file",
                            "check the name. It holds " + quote_some(names_, 8) + ".", ENOENT);
    }
    const auto& [size, hash] = found->second;
    const auto pinned = [&](Opened opened) {
      opened.version = fmt::format("{} {} {}", commit_, found->second.hash, member);
      return opened;
    };
    const std::string cache = cache_of(address_, *settings_);
    for (const std::string& copy : {fmt::format("{}snapshots/{}/{}", cache, commit_, member),
                                    fmt::format("{}blobs/{}", cache, hash)}) {
      if (std::error_code error; std::filesystem::file_size(copy, error) == size && !error) {
        return pinned(open_copy(request.name, copy));
      }
    }
    return pinned(open_resource(std::move(request), size));
  }

 private:
  struct Entry {
    std::uint64_t size = 0;
    std::string hash;  // Its name among the blobs of the cache. May be empty.
  };

  Url on_hub(const std::string& path) const {
    Url url = settings_->endpoint;
    url.path += path;
    return url;
  }

  Request about_repository(const std::string& question) const {
    return {root().substr(0, root().size() - 1),
            on_hub(fmt::format("/api/{}/{}/{}/{}", address_.kind, address_.owner, address_.name,
                               question)),
            settings_};
  }

  static Error nonsense(const Request& request) {
    return request.failure(request.url.host + " does not answer as a hub does",
                           "check HF_ENDPOINT, and any proxy.", EPROTO);
  }

  // Calls `use` with the answer, and returns the reply that brought it.
  template <class Use>
  Reply ask(const Request& request, const Use& use) {
    for (Retries retries(request, answer_bytes_ > 0);;) {
      std::string text;
      Reply reply = request.send(request.url, {}, [&](const Reply&, auto data) {
        text.append(reinterpret_cast<const char*>(data.data()), data.size());
        if (text.size() > kLongestAnswer) throw nonsense(request);
        return true;
      });
      if (!reply.has_content() || reply.mishap != Reply::Mishap::none) {
        retries.wait_after(reply);
        continue;
      }
      answer_bytes_ += text.size();
      simdjson::dom::parser parser;
      simdjson::dom::element answer;
      if (answer_bytes_ > kMostAnswerBytes || parser.parse(text).get(answer) != simdjson::SUCCESS) {
        throw nonsense(request);
      }
      use(answer);
      return reply;
    }
  }

  void find_commit() {
    const Request request = about_repository("revision/" + percent_encoded(commit_));
    ask(request, [&](simdjson::dom::element answer) { commit_ = text_at(answer, "/sha"); });
    if (!is_hash(commit_)) throw nonsense(request);
  }

  // The listing comes in pages, each with a link to the next. Only the link's query is taken.
  void list_files() {
    static const RE2 next_page(R"re(<([^>]*)>\s*;\s*rel="?next)re");
    Request request = about_repository("tree/" + commit_);
    request.url.query = "?recursive=true&expand=false";
    for (std::set<std::string> asked; asked.insert(request.url.query).second;) {
      const Reply reply = ask(request, [&](simdjson::dom::element page) {
        simdjson::dom::array items;
        if (page.get(items) != simdjson::SUCCESS) throw nonsense(request);
        for (const simdjson::dom::element item : items) add(item, request);
      });
      std::string link;
      if (!RE2::PartialMatch(std::string(reply.header("link")), next_page, &link)) {
        for (const auto& entry : entries_) names_.push_back(entry.first);
        return;
      }
      request.url.query = Url::parse(link).value_or(request.url).query;
    }
    throw nonsense(request);
  }

  void add(simdjson::dom::element item, const Request& request) {
    if (text_at(item, "/type") != "file") return;
    const std::string path = text_at(item, "/path");
    if (!is_tidy_path(path)) {
      throw request.failure("it lists " + quote(path) + ", which lies outside of it",
                            "do not trust this server.", EPERM);
    }
    Entry entry{0, text_at(item, "/lfs/oid")};
    if (item["size"].get(entry.size) != simdjson::SUCCESS) throw nonsense(request);
    if (entry.hash.empty()) entry.hash = text_at(item, "/oid");
    if (!is_hash(entry.hash)) entry.hash.clear();
    entries_[path] = std::move(entry);
  }

  HubAddress address_;
  std::shared_ptr<const Settings> settings_;
  std::string commit_;
  std::uint64_t answer_bytes_ = 0;
  std::map<std::string, Entry> entries_;
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<Site> open_repository(const HubAddress& address,
                                      const std::shared_ptr<const Settings>& settings) {
  return std::make_unique<Repository>(address, settings);
}

}  // namespace anyweights::remote
