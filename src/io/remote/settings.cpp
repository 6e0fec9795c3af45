#include "io/remote/settings.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "core/errors.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "io/file.h"
#include "io/paths.h"
#include "io/remote/hub_address.h"

namespace anyweights::remote {
namespace {

bool is_on(std::initializer_list<const char*> names) {
  return has_word("1 on yes true", lowercase(variable(names, "no")));
}

// As Python's `expandvars`, which leaves a name that is not set as it stands.
std::string with_variables(const std::string& text) {
  static const RE2 next(R"(([^$]*)(\$(?:(\w+)|\{([^}]*)\})?))", RE2::Latin1);
  re2::StringPiece rest(text);
  std::string expanded;
  for (std::string before, whole, bare, braced;
       RE2::Consume(&rest, next, &before, &whole, &bare, &braced);) {
    const char* value = std::getenv((bare + braced).c_str());
    expanded += before + (value != nullptr ? value : whole);
  }
  return expanded + std::string(rest);
}

std::uint64_t number_in(const char* name, std::uint64_t otherwise) {
  const std::string text = variable({name}, std::to_string(otherwise));
  if (const auto number = parse_whole<std::uint64_t>(text)) return *number;
  throw misuse(std::string(name) + " is " + quote(text) + ", which is not a whole number");
}

// Only visible ASCII, so that it cannot add a line to a request.
std::string first_word(std::string_view text) {
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  const auto* const start = std::ranges::find_if(text, is_visible);
  return {start, std::find_if_not(start, text.end(), is_visible)};
}

}  // namespace

std::string variable(std::initializer_list<const char*> names, std::string_view otherwise) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::string(otherwise);
}

std::string path_in(std::initializer_list<const char*> names, std::string_view otherwise) {
  const std::string path = with_variables(variable(names, otherwise));
  return path == "~" || path.starts_with("~/") ? variable({"HOME"}) + path.substr(1) : path;
}

Settings Settings::from_environment() {
  Settings settings;
  const auto endpoint = Url::parse(variable({"HF_ENDPOINT"}, kPublicHub));
  if (!endpoint) throw misuse("HF_ENDPOINT is not a URL", "set it to https://HOST, or unset it.");
  settings.endpoint = *endpoint;
  while (settings.endpoint.path.ends_with('/')) settings.endpoint.path.pop_back();
  settings.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});

  const std::string home =
      path_in({"HF_HOME"}, join_path(variable({"XDG_CACHE_HOME"}, "~/.cache"), "huggingface"));
  settings.cache = path_in({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, join_path(home, "hub"));
  if (is_url(home) || is_url(settings.cache)) throw misuse("the hub's cache must not be a URL");
  if (!is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    settings.token = first_word(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
    if (settings.token.empty()) {
      settings.token = first_word_of(path_in({"HF_TOKEN_PATH"}, join_path(home, "token")));
    }
  }

  settings.retries = number_in("ANYWEIGHTS_RETRIES", 6);
  settings.quiet_seconds = number_in("HF_HUB_DOWNLOAD_TIMEOUT", 30);
  if (variable({"http_proxy", "REQUEST_METHOD"}).empty()) {
    settings.http_proxy = variable({"HTTP_PROXY"});  // Under CGI, a visitor could set it.
  }
  settings.certificate_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.certificate_folder = variable({"SSL_CERT_DIR"});
  if (std::error_code error; std::filesystem::is_directory(settings.certificate_file, error)) {
    settings.certificate_folder = std::exchange(settings.certificate_file, {});
  }
  return settings;
}

std::string first_word_of(const std::string& path) {
  constexpr std::uint64_t kLongest = 8192;
  try {
    return first_word(read_string(*open_file(path).bytes, 0, kLongest));
  } catch (const Error&) {
    return {};
  }
}

}  // namespace anyweights::remote
