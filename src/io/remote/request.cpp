#include "io/remote/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <random>
#include <vector>

#include "core/errors.h"
#include "core/text.h"
#include "io/remote/bucket.h"
#include "io/waiting.h"

namespace anyweights::remote {
namespace {

using Mishap = Reply::Mishap;

constexpr int kMostRedirects = 10;
constexpr long kProxyWantsLogin = 407;
constexpr double kLongestWait = 300;  // The hub counts requests in windows of five minutes.

bool is_temporary(long status) {
  return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505);
}

// In seconds. The hub says it as `RateLimit: "api";r=0;t=81`.
double wait_asked_for(const Reply& reply) {
  std::string_view text = reply.header("retry-after");
  if (const std::size_t at = reply.header("ratelimit").find(";t=");
      text.empty() && reply.status == 429 && at != std::string_view::npos) {
    text = reply.header("ratelimit").substr(at + 3);
  }
  if (const auto until = seconds_until(std::string(text)); until && text.ends_with("GMT")) {
    return *until;
  }
  unsigned seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return seconds;
}

std::string hint_for_hub(const Reply& reply, bool has_token) {
  const std::string_view code = reply.header("x-error-code");
  const std::string log_in = "set HF_TOKEN, or run `hf auth login`.";
  if (code == "RevisionNotFound") return "check the branch, tag or commit after the @.";
  if (code == "EntryNotFound") return "check the file's name.";
  if (code == "GatedRepo") {
    return "the repository is gated. Accept its terms on its page, and " +
           (has_token ? "let your token read gated repositories." : log_in);
  }
  if (reply.status == 403) return "ask the owner for access, and check your token's permissions.";
  if (!has_token) return "check the name. If the repository is private, " + log_in;
  return reply.status == 401 ? "check the name, and renew your token if it has expired: " + log_in
                             : "check the name, and that your token may read the repository.";
}

std::string hint_for_web(long status) {
  if (status == 401) return "the server wants a login: https://USER:PASSWORD@HOST/... gives one.";
  if (status == 403) return "ask the owner for access. If the URL is signed, get a fresh one.";
  return "check the URL.";
}

// A server may quote what it was sent.
std::string without_token(std::string text, const std::string& token) {
  for (std::size_t at = 0; !token.empty() && (at = text.find(token, at)) != std::string::npos;) {
    text.replace(at, token.size(), "***");
    at += 3;
  }
  return text;
}

}  // namespace

Reply Request::send(const Url& start, const std::string& range, const Receiver& receiver) const {
  if (bucket) {
    Message message;
    if (!range.empty()) message.headers.push_back("Range: " + range);
    return bucket->exchange(url, std::move(message), receiver);
  }
  Url at = start;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    if (settings->offline && settings->is_hub(at)) {
      throw failure("HF_HUB_OFFLINE is set", "unset it, or give the model as hf://.", ENETDOWN);
    }
    std::vector<std::string> headers = {"Accept-Encoding: identity"};
    if (!range.empty()) headers.push_back("Range: " + range);
    // Nor may another host borrow the token, by redirecting to the hub.
    if (!settings->token.empty() && settings->is_hub(url) && settings->is_hub(at)) {
      headers.push_back("Authorization: Bearer " + settings->token);
    }
    Reply reply = exchange(at, {.headers = std::move(headers)}, *settings, receiver);
    if (reply.redirect.empty() || reply.status / 100 != 3) return reply;

    const std::optional<Url> next = Url::parse(reply.redirect);
    if (!next || (at.scheme == "https" && next->scheme == "http")) {
      throw failure(next ? "it redirects from https to plain http"
                         : "it redirects to something other than a web address",
                    "such a redirect is never followed. Do not trust this server.", EPERM);
    }
    at = *next;
  }
  throw failure("it redirects without end", "check the URL in a browser.", ELOOP);
}

Error Request::failure(std::string_view cause, std::string hint, int system_error) const {
  return {Error::Kind::io,
          without_token(fmt::format("cannot {} {}: {}.", action, printable(name), cause),
                        settings->token),
          {.hint = std::move(hint), .path = name, .system_error = system_error}};
}

Error Request::failure(const Reply& reply) const {
  const std::string& host = reply.url.host;
  if (reply.mishap == Mishap::untrusted) {
    return failure("the certificate of " + host + " is not trusted",
                   "if a proxy or a private authority signed it, name that in SSL_CERT_FILE.",
                   EPROTO);
  }
  if (reply.mishap == Mishap::unreachable) {
    return failure(fmt::format("{} cannot be reached ({})", host, reply.cause),
                   "check the address, the network and any proxy.", EHOSTUNREACH);
  }
  if (reply.mishap == Mishap::barred || reply.status == kProxyWantsLogin) {
    return failure(fmt::format("the proxy answered {} for {}", reply.status, host),
                   reply.status == kProxyWantsLogin
                       ? "it wants a login: set https_proxy to http://USER:PASSWORD@HOST:PORT."
                       : "ask for the host to be allowed, or name it in no_proxy.",
                   EHOSTUNREACH);
  }
  if (reply.status == 0 || reply.has_content()) {
    return failure(fmt::format("the connection to {} keeps breaking ({})", host,
                               reply.mishap == Mishap::none ? "nothing came" : reply.cause),
                   "check the network, or allow more tries with ANYWEIGHTS_RETRIES.", ECONNRESET);
  }

  std::string cause = fmt::format("{} answered {}", host, reply.status);
  const std::string code = bucket ? error_code_in(reply.excuse) : "";
  if (!code.empty()) cause += ", " + code;
  if (const std::string_view said = reply.header("x-error-message"); !said.empty() && !bucket) {
    cause += ", " + quote(without_token(std::string(said), settings->token));
  }
  if (is_temporary(reply.status)) {
    return failure(cause,
                   reply.status == 429 ? "that is too many requests. Try later, with fewer " +
                                             option("threads") + ", or logged in."
                                       : "the server is in trouble; try again later.",
                   EBUSY);
  }
  const bool is_absent = reply.status == 404 || reply.status == 410;
  if (bucket) {
    return failure(cause, bucket->hint_for(code, reply.status),
                   is_absent                                    ? ENOENT
                   : reply.status == 401 || reply.status == 403 ? EACCES
                                                                : EPROTO);
  }
  if (!is_absent && reply.status != 401 && reply.status != 403) {
    return failure(cause, "check the URL, and any proxy.", EPROTO);
  }
  return failure(cause,
                 settings->is_hub(url) ? hint_for_hub(reply, !settings->token.empty())
                                       : hint_for_web(reply.status),
                 is_absent ? ENOENT : EACCES);
}

void Retries::wait_after(const Reply& reply) {
  const bool may_pass = reply.mishap == Mishap::unreachable ? was_reached_
                        : reply.status == 0 ? reply.mishap == Mishap::dropped
                                            : reply.has_content() || is_temporary(reply.status) ||
                                                  (request_.bucket &&
                                                   error_code_in(reply.excuse) == "RequestTimeout");
  const double asked = wait_asked_for(reply);
  if (!may_pass || failures_ == request_.settings->retries || asked > kLongestWait) {
    throw request_.failure(reply);
  }
  was_reached_ = true;
  constexpr double kWorthTelling = 5;
  if (asked >= kWorthTelling) {
    request_.settings->warn(
        fmt::format("{} asks for a wait of {} seconds.", reply.url.host, asked));
  }
  // Ranks that failed together should not all come back together.
  std::random_device random;
  const double spread = std::uniform_real_distribution(0.75, 1.25)(random);
  const double usual = std::min(0.25 * std::exp2(static_cast<double>(failures_++)), 30.0);
  sleep_unless_stopped(std::chrono::duration<double>(std::max(asked, usual * spread)));
}

bool is_outage(const Error& error) {
  const int code = error.details().system_error;
  return code == EHOSTUNREACH || code == ECONNRESET || code == EBUSY;
}

}  // namespace anyweights::remote
