#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace anyweights::remote {

/// An http or https address. libcurl is only ever given `text()`, so it cannot read one differently
/// and send a token to a host other than `host`.
struct Url {
  std::string scheme;       ///< In lower case.
  std::string credentials;  ///< "user:password@", or empty.
  std::string host;         ///< In lower case, with any port but the scheme's own.
  std::string path;         ///< Starts with a slash, and is percent-encoded.
  std::string query;        ///< "?key=value", or empty.

  /// Encodes what a person may have left bare, such as spaces.
  static std::optional<Url> parse(std::string_view text);

  std::string origin() const { return scheme + "://" + host; }

  /// Credentials and queries are often secrets, so no message may show this.
  std::string text() const { return scheme + "://" + credentials + host + path + query; }
};

/// Encodes all but letters, digits, `-._~` and the characters of `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept = {});
std::string percent_decoded(std::string_view text);

}  // namespace anyweights::remote
