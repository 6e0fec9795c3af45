// What AWS's variables and shared files say. No metadata service is ever asked.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/remote/url.h"

namespace anyweights::remote {

struct Credentials {
  std::string key_id;  ///< Empty if there are none, and requests go unsigned.
  std::string secret;
  std::string token;
};

struct AwsSettings {
  /// Nothing for Amazon's own. Its path does not end in a slash.
  std::optional<Url> endpoint;
  std::string region;
  std::string certificate_file;
  Credentials fixed;
  /// The user's command that gives credentials, in the place of fixed ones.
  std::string process;

  /// Throws if the profile is missing, or gets its credentials in a way that is not followed.
  static AwsSettings from_environment();

  /// Runs `process` if what it last gave has run out. Safe from many threads.
  Credentials credentials() const;
};

/// What is indented under a key with no value lies under "key.name".
using Section = std::map<std::string, std::string>;

/// Of a config or credentials file, by their profiles, or as "services NAME".
std::map<std::string, Section> sections_in(std::string text);

bool is_region_name(const std::string& text);

}  // namespace anyweights::remote
