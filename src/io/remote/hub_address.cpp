#include "io/remote/hub_address.h"

#include <re2/re2.h>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"

namespace anyweights::remote {
namespace {

constexpr std::string_view kShortHub = "https://hf.co";
constexpr std::string_view kRepository =
    R"((?:(models|datasets|spaces|kernels)/)?(\w[\w.-]*)/(\w[\w.-]*))";
constexpr std::string_view kRevision = R"((refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))";

std::optional<HubAddress> match(std::string_view text, const std::string& pattern) {
  HubAddress address;
  if (!RE2::FullMatch(std::string(text), RE2(pattern, RE2::Latin1), &address.kind, &address.owner,
                      &address.name, &address.revision, &address.path)) {
    return std::nullopt;
  }
  if (address.kind.empty()) address.kind = "models";
  address.revision = percent_decoded(address.revision);
  if (address.path.ends_with('/')) address.path.pop_back();
  for (const std::string& part : {address.revision, address.path}) {
    if (!part.empty() && !is_tidy_path(part)) return std::nullopt;
  }
  return address;
}

}  // namespace

HubAddress HubAddress::parse(std::string_view text) {
  if (lowercase(text).starts_with("hf://buckets/")) {
    throw unsupported(text, "is in a bucket of the hub, and only its repositories can be read",
                      "fetch it with `hf buckets cp`, and open the copy.");
  }
  const std::string pattern =
      "(?i:hf)://" + std::string(kRepository) + "(?:@" + std::string(kRevision) + ")?(?:/(.*))?";
  if (auto address = match(text, pattern)) return std::move(*address);
  throw misuse(quote(text) + " is not an address on the hub",
               "write it as hf://OWNER/NAME, then perhaps @REVISION, then perhaps /FILE.");
}

std::optional<HubAddress> HubAddress::of_page(const Url& url, const Url& endpoint) {
  const bool is_public = endpoint.origin() == kPublicHub;
  const bool is_on_hub =
      url.origin() == endpoint.origin() || (is_public && url.origin() == kShortHub);
  if (!is_on_hub || !url.path.starts_with(endpoint.path)) return std::nullopt;
  // A mirror may serve files and nothing else, so there only what cannot be a file is a page.
  const std::string place = std::string(kRevision) + "(?:/(.*))?";
  auto address = match(
      url.path.substr(endpoint.path.size()),
      "/" + std::string(kRepository) +
          (is_public ? "(?:/(?:resolve|blob|tree)/" + place + ")?/?" : "/(?:blob|tree)/" + place));
  if (address) address->path = percent_decoded(address->path);
  return address && (address->path.empty() || is_tidy_path(address->path)) ? address : std::nullopt;
}

std::string HubAddress::repository() const {
  return (kind == "models" ? "" : kind + "/") + owner + "/" + name;
}

std::string HubAddress::root() const {
  return "hf://" + repository() + (revision.empty() ? "" : "@" + percent_encoded(revision)) + "/";
}

std::string HubAddress::text() const {
  return path.empty() ? root().substr(0, root().size() - 1) : root() + path;
}

bool is_tidy_path(std::string_view path) {
  const std::string framed = "/" + std::string(path) + "/";
  return !leaves_its_folder(path) && framed.find("//") == std::string::npos &&
         framed.find("/./") == std::string::npos;
}

}  // namespace anyweights::remote
