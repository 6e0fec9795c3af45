// One request through libcurl, which is loaded at the first: linking it would slow every start.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/remote/settings.h"

namespace anyweights::remote {

struct Reply {
  enum class Mishap : std::uint8_t {
    none,
    unreachable,  ///< Nothing answers at that name and port.
    untrusted,    ///< Its certificate does not hold.
    barred,       ///< A proxy refuses the way there, with `status`.
    dropped,      ///< Anything else, so another try may work.
  };

  Url url;  ///< What was asked for.
  long status = 0;
  std::map<std::string, std::string, std::less<>> headers{};  ///< By their names in lower case.
  std::string redirect{};                                     ///< An absolute URL, or empty.
  Mishap mishap = Mishap::none;
  std::string cause{};   ///< The mishap, in libcurl's words.
  std::string excuse{};  ///< The start of the body of a reply that has no content.

  bool has_content() const { return status == 200 || status == 206; }
  /// Empty if there is none.
  std::string_view header(std::string_view name) const;
};

/// Takes the next part of a reply's content, and returns whether it wants more. It may throw.
using Receiver = std::function<bool(const Reply&, std::span<const std::byte>)>;

/// From now until the date in a header. Empty if it is no date.
std::optional<double> seconds_until(const std::string& date);

/// What a request has besides its URL.
struct Message {
  const char* method = "GET";
  std::vector<std::string> headers{};
  std::span<const std::byte> body{};
  /// If there is a `key_id`, the request is signed with AWS's Signature Version 4.
  std::string key_id{};
  std::string secret{};
  std::string region{};
};

/// Sends one request, and follows no redirect. Connections stay open for the next, on any thread.
Reply exchange(const Url& url, const Message& message, const Settings& settings,
               const Receiver& receiver);

}  // namespace anyweights::remote
