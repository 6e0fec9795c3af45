#include "io/remote/url.h"

#include <fmt/format.h>

#include "core/numbers.h"
#include "core/text.h"

namespace anyweights::remote {
namespace {

bool is_among(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

// Removes and returns what comes before the first of `ends`.
std::string_view take_until(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(taken.size());
  return taken;
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) {
  Url url;
  url.scheme = lowercase(take_until(text, ":"));
  if ((url.scheme != "http" && url.scheme != "https") || !text.starts_with("://")) {
    return std::nullopt;
  }
  text.remove_prefix(3);
  std::string_view authority = take_until(text, "/?#");
  if (const std::size_t at = authority.rfind('@'); at != std::string_view::npos) {
    url.credentials = percent_encoded(authority.substr(0, at), ":%") + "@";
    authority.remove_prefix(at + 1);
  }
  const std::string_view own_port = url.scheme == "http" ? ":80" : ":443";
  if (authority.ends_with(own_port)) authority.remove_suffix(own_port.size());
  if (authority.empty() || percent_encoded(authority, ":[]") != authority) return std::nullopt;
  url.host = lowercase(authority);

  constexpr std::string_view kReserved = "%/?:@!$&'()*+,;=[]";
  url.path = percent_encoded(take_until(text, "?#"), kReserved);
  if (url.path.empty()) url.path = "/";
  url.query = percent_encoded(take_until(text, "#"), kReserved);
  return url;
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char letter : text) {
    const bool is_plain = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
                          is_among(letter, "0123456789-._~") || is_among(letter, kept);
    encoded += is_plain ? std::string(1, letter)
                        : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool may_escape = text[i] == '%' && i + 2 < text.size();
    const auto code =
        may_escape ? parse_whole<std::uint8_t>(text.substr(i + 1, 2), 16) : std::nullopt;
    decoded += code ? static_cast<char>(*code) : text[i];
    if (code) i += 2;
  }
  return decoded;
}

}  // namespace anyweights::remote
