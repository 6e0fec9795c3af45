#include "io/remote/hub_address.h"

#include <re2/re2.h>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"

namespace anyweights::remote {
namespace {

constexpr std::string_view kRepository = R"((?:(models|datasets|spaces)/)?(\w[\w.-]*)/(\w[\w.-]*))";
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
  const std::string pattern =
      "(?i:hf)://" + std::string(kRepository) + "(?:@" + std::string(kRevision) + ")?(?:/(.*))?";
  if (auto address = match(text, pattern)) return std::move(*address);
  throw misuse(quote(text) + " is not an address on the hub",
               "write it as hf://OWNER/NAME, then perhaps @REVISION, then perhaps /FILE.");
}

std::optional<HubAddress> HubAddress::of_page(const Url& url) {
  auto address = match(url.path, "/" + std::string(kRepository) + "(?:/(?:resolve|blob|tree)/" +
                                     std::string(kRevision) + "(?:/(.*))?)?/?");
  if (address) address->path = percent_decoded(address->path);
  return address && (address->path.empty() || is_tidy_path(address->path)) ? address : std::nullopt;
}

std::string HubAddress::repository() const {
  return (kind == "models" ? "" : kind + "/") + owner + "/" + name;
}

std::string HubAddress::root() const {
  return "hf://" + repository() + (revision.empty() ? "" : "@" + percent_encoded(revision)) + "/";
}

bool is_tidy_path(std::string_view path) {
  const std::string framed = "/" + std::string(path) + "/";
  return !leaves_its_folder(path) && framed.find("//") == std::string::npos &&
         framed.find("/./") == std::string::npos;
}

}  // namespace anyweights::remote
