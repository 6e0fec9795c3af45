// One request through libcurl, which is loaded at the first: linking it would slow every start.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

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
  std::string cause{};  ///< The mishap, in libcurl's words.

  bool has_content() const { return status == 200 || status == 206; }
  /// Empty if there is none.
  std::string_view header(std::string_view name) const;
};

/// Takes the next part of a reply's content, and returns whether it wants more. It may throw.
using Receiver = std::function<bool(const Reply&, std::span<const std::byte>)>;

/// From now until the date in a header. Empty if it is no date.
std::optional<double> seconds_until(const std::string& date);

/// Sends one GET, and follows no redirect. Connections stay open for the next, on any thread.
Reply exchange(const Url& url, std::span<const std::string> headers, const Settings& settings,
               const Receiver& receiver);

}  // namespace anyweights::remote
