#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "anyweights/note.h"

namespace anyweights {

/// What a program may want to know of an error beyond its message. Any field may be empty.
struct ErrorDetails {
  Note hint{};           ///< The way out, and the code of the error.
  std::string rule{};    ///< The broken rule, in the words of the format's own library.
  std::string path{};    ///< With `system_error`: the path that was refused.
  int system_error = 0;  ///< An `errno` value.
};

/// The one exception type of the library. `what()` names the file and the cause.
class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    corrupt,      ///< The file breaks its format, or fails a checksum.
    unsupported,  ///< The file may be fine, but this library cannot do that with it.
    limit,        ///< The file asks for more than `Limits` allows.
    io,           ///< The operating system or a server refused.
    usage,        ///< The caller's arguments make no sense.
  };

  /// If the hint has no code, it gets the name of `kind`.
  Error(Kind kind, const std::string& message, ErrorDetails details = {});

  Kind kind() const { return kind_; }
  /// Tells errors of one kind apart, as "already_exists" or "cut_short" does.
  const std::string& code() const { return details_.hint.code(); }
  /// What `what()` gives.
  const Note& message() const { return message_; }
  const Note& hint() const { return details_.hint; }
  const ErrorDetails& details() const { return details_; }

 private:
  Kind kind_;
  Note message_;
  ErrorDetails details_;
};

}  // namespace anyweights
