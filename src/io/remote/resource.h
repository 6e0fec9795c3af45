#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "io/remote/request.h"

namespace anyweights::remote {

/// One version of one file on a server. The first reply fixes the version, and bytes of any other
/// are never passed on. Safe from many threads.
class Resource {
 public:
  using Consumer = std::function<void(std::span<const std::byte>)>;

  /// What the replies so far have shown.
  struct Facts {
    std::optional<std::uint64_t> size{};
    std::string tag{};       ///< The ETag.
    std::string modified{};  ///< Last-Modified.
    std::string coding{};    ///< Content-Encoding, unless that is "identity".
    bool answered = false;
    bool ignores_ranges = false;
    bool is_page = false;  ///< It calls itself HTML.
  };

  /// `size` is given if a commit pins the file, and is then what it must have.
  Resource(Request request, std::optional<std::uint64_t> size)
      : request_(std::move(request)), is_pinned_(size.has_value()), facts_{size} {}

  const Request& request() const { return request_; }
  Facts facts() const;

  /// Passes on the bytes from `offset` to `end`, or to the end of the file, in order and once.
  /// After a dropped connection it goes on where it was.
  void fetch(std::uint64_t offset, std::uint64_t end, const Consumer& consume);

 private:
  Reply try_once(std::uint64_t& offset, std::uint64_t end, const Consumer& consume);
  /// Returns where in the file the reply's content starts.
  std::uint64_t accept(const Reply& reply, std::uint64_t wanted);
  void settle_size(std::uint64_t size);
  Reply send(const std::string& range, const Receiver& receiver);
  Error changed() const;

  const Request request_;
  const bool is_pinned_;

  mutable std::mutex mutex_;  // Guards all below.
  Facts facts_;
  std::optional<Url> shortcut_;  // Where the redirects led.
  bool shortcuts_work_ = true;
  bool shortcut_has_worked_ = false;
};

}  // namespace anyweights::remote
