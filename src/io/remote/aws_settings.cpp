#include "io/remote/aws_settings.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <limits>
#include <map>
#include <mutex>
#include <sstream>

#include "core/errors.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/file.h"
#include "io/remote/settings.h"

namespace anyweights::remote {
namespace {

constexpr std::uint64_t kLongestAwsFile = 1 << 20;

std::map<std::string, Section> sections_of(const std::string& path) {
  if (is_missing(path) || path == "/dev/null") return {};
  return sections_in(read_string(*open_file(path).bytes, 0, kLongestAwsFile));
}

// Only visible ASCII, so that it cannot add a line to a request.
Credentials checked(Credentials given, const std::string& source) {
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (given.key_id.empty() == given.secret.empty() &&
      std::ranges::all_of(given.key_id + given.secret + given.token, is_visible))
    return given;
  throw misuse("the credentials in " + source + " lack the key's id or its secret, or hold spaces",
               {"bad_credentials", "give both, each as one word."});
}

// 2026-12-30T05:24:14Z, or with an offset.
std::time_t time_in(const std::string& text) {
  static const RE2 form(
      R"((\d{4})-(\d\d)-(\d\d)[T ](\d\d):(\d\d):(\d\d)[.\d]*(?:([-+]\d\d):?(\d\d))?Z?)");
  std::tm at{};
  std::string hours;
  std::string minutes;
  if (!RE2::FullMatch(text, form, &at.tm_year, &at.tm_mon, &at.tm_mday, &at.tm_hour, &at.tm_min,
                      &at.tm_sec, &hours, &minutes))
    return std::numeric_limits<std::time_t>::max();
  at.tm_year -= 1900;
  at.tm_mon -= 1;
  if (!hours.empty()) {
    at.tm_hour -= std::stoi(hours);
    at.tm_min -= std::stoi(hours.front() + minutes);
  }
  return ::timegm(&at);
}

struct Lease {
  Credentials credentials;
  std::time_t renewal = 0;
};

// Nothing that it prints may reach a message.
Lease run_credential_process(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor, cert-env33-c): it is the user's own setting.
  std::FILE* pipe = ::popen(command.c_str(), "r");
  if (pipe == nullptr) throw refused("run", "credential_process", errno);
  std::string printed(kLongestAwsFile, '\0');
  printed.resize(std::fread(printed.data(), 1, printed.size(), pipe));
  const bool has_failed = ::pclose(pipe) > 0;
  simdjson::dom::parser parser;
  simdjson::dom::element answer;
  const bool is_json = parser.parse(printed).get(answer) == simdjson::SUCCESS;
  const auto text = [&](const char* key) {
    std::string_view value;
    return is_json && answer[key].get(value) == simdjson::SUCCESS ? std::string(value) : "";
  };
  if (has_failed || text("AccessKeyId").empty()) {
    throw Error(
        Error::Kind::io,
        has_failed ? "the credential_process of the AWS profile failed."
                   : "the credential_process of the AWS profile gave no credentials.",
        {.hint = {"bad_credentials", "run it by itself, to see why."}, .system_error = EPERM});
  }
  constexpr std::time_t kMargin = 300;
  constexpr std::time_t kShortestUse = 10;
  return {checked({text("AccessKeyId"), text("SecretAccessKey"), text("SessionToken")},
                  "the answer of credential_process"),
          std::max(time_in(text("Expiration")) - kMargin, std::time(nullptr) + kShortestUse)};
}

void take_credentials(Section profile, const std::string& name, AwsSettings& settings) {
  const std::string way_out =
      "export its credentials: eval \"$(aws configure export-credentials --format env)\"";
  for (const char* key : {"role_arn", "sso_session", "sso_start_url"}) {
    if (!profile.contains(key)) continue;
    throw misuse(
        fmt::format("the AWS profile {} logs in by {}, which is not followed", quote(name), key),
        {"bad_credentials", way_out});
  }
  settings.fixed = checked({profile["aws_access_key_id"], profile["aws_secret_access_key"],
                            profile["aws_session_token"]},
                           "the AWS profile " + quote(name));
  if (settings.fixed.key_id.empty()) settings.process = profile["credential_process"];
}

}  // namespace

std::map<std::string, Section> sections_in(std::string text) {
  static const RE2 heading(
      R"((?:\xEF\xBB\xBF)?\s*\[\s*(?:(profile|services)\s+)?["']?(.*?)["']?\s*\].*)", RE2::Latin1);
  static const RE2 setting(R"((\s*)(\w+)\s*[=:]\s*(.*?)\s*)", RE2::Latin1);
  std::map<std::string, Section> sections;
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  Section* section = &sections[""];
  std::string parent;  // The last key with no value. Those indented below it are its parts.
  std::size_t parent_indent = 0;
  for (std::string line, first, name, value; std::getline(lines, line);) {
    if (RE2::FullMatch(line, heading, &first, &name)) {
      section = &sections[first == "services" ? "services " + name : name];
      parent.clear();
    } else if (RE2::FullMatch(line, setting, &first, &name, &value)) {
      if (first.size() <= parent_indent) parent.clear();
      (*section)[parent + lowercase(name)] = value;
      if (!value.empty() || !parent.empty()) continue;
      parent = lowercase(name) + ".";
      parent_indent = first.size();
    }
  }
  return sections;
}

bool is_region_name(const std::string& text) {
  static const RE2 name("[A-Za-z0-9][A-Za-z0-9_-]{0,62}");
  return RE2::FullMatch(text, name);
}

AwsSettings AwsSettings::from_environment() {
  const std::string name = variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}, "default");
  auto config = sections_of(path_in({"AWS_CONFIG_FILE"}, "~/.aws/config"));
  auto secrets = sections_of(path_in({"AWS_SHARED_CREDENTIALS_FILE"}, "~/.aws/credentials"));
  if (name != "default" && !config.contains(name) && !secrets.contains(name)) {
    throw misuse("there is no AWS profile " + quote(name),
                 {"bad_credentials", "add it to ~/.aws/config, or unset AWS_PROFILE."});
  }
  Section profile = secrets[name];
  profile.merge(config[name]);

  AwsSettings settings;
  settings.fixed = checked({variable({"AWS_ACCESS_KEY_ID"}), variable({"AWS_SECRET_ACCESS_KEY"}),
                            variable({"AWS_SESSION_TOKEN"})},
                           "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  if (settings.fixed.key_id.empty()) take_credentials(profile, name, settings);
  settings.certificate_file = path_in({"AWS_CA_BUNDLE"}, profile["ca_bundle"]);
  settings.region = variable({"AWS_REGION", "AWS_DEFAULT_REGION"}, profile["region"]);
  if (settings.region.empty()) settings.region = "us-east-1";
  if (!is_region_name(settings.region)) throw misuse(quote(settings.region) + " is no AWS region");

  std::string endpoint = config["services " + profile["services"]]["s3.endpoint_url"];
  endpoint = variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"},
                      endpoint.empty() ? profile["endpoint_url"] : endpoint);
  if (endpoint.empty()) return settings;
  std::optional<Url> url = Url::parse(endpoint);
  if (!url || !url->credentials.empty() || !url->query.empty())
    throw misuse("the endpoint for S3 is not a plain URL", "set AWS_ENDPOINT_URL to https://HOST.");
  while (url->path.ends_with('/')) url->path.pop_back();
  settings.endpoint = std::move(url);
  return settings;
}

Credentials AwsSettings::credentials() const {
  if (process.empty()) return fixed;
  static std::mutex mutex;
  static std::map<std::string, Lease> leases;
  const std::scoped_lock lock(mutex);
  Lease& lease = leases[process];
  if (std::time(nullptr) >= lease.renewal) lease = run_credential_process(process);
  return lease.credentials;
}

}  // namespace anyweights::remote
