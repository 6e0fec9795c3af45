// Requests: their headers, redirects and retries, and the errors that they give.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "anyweights/error.h"
#include "io/remote/curl.h"

namespace anyweights::remote {

class Bucket;

/// Something to ask a server for. Safe from many threads.
struct Request {
  std::string name;  ///< Stands for it in messages.
  Url url;
  std::shared_ptr<const Settings> settings;
  /// Set for an object in one, which signs the request.
  std::shared_ptr<const Bucket> bucket{};
  const char* action = "read";

  /// Asks at `start`, which is `url` or where that has led before, and follows redirects.
  /// `range` is the value of a Range header, or empty.
  Reply send(const Url& start, const std::string& range, const Receiver& receiver) const;

  /// "cannot ACTION NAME: CAUSE."
  Error failure(std::string_view cause, std::string hint, int system_error) const;

  /// What a reply that did not bring the content means to a user.
  Error failure(const Reply& reply) const;
};

/// Spaces out the tries of one request. Not thread-safe.
class Retries {
 public:
  /// `was_reached` says that the server has answered before, so that a refusal to connect is
  /// likelier an outage than a typing mistake.
  Retries(const Request& request, bool was_reached)
      : request_(request), was_reached_(was_reached) {}

  /// Returns when it is time for another try, or throws if there should be none.
  void wait_after(const Reply& reply);

  void note_progress() { failures_ = 0; }

 private:
  const Request& request_;
  bool was_reached_;
  std::uint64_t failures_ = 0;
};

/// Whether the error is of a server or a network that is down, and not an answer about the file.
bool is_outage(const Error& error);

}  // namespace anyweights::remote
