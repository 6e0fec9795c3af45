#include "io/remote/bucket.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cerrno>
#include <pugixml.hpp>
#include <set>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "io/remote/hub_address.h"

namespace anyweights::remote {
namespace {

constexpr std::size_t kLongestBucketAnswer = 16 << 20;
constexpr std::size_t kMostListed = 2'000'000;

}  // namespace

BucketAddress BucketAddress::parse(const std::string& text) {
  static const RE2 form(R"((?s)[sS]3://([\w.-]{1,255})(?:/(.*))?)", RE2::Latin1);
  BucketAddress address;
  if (RE2::FullMatch(text, form, &address.bucket, &address.key) && is_tidy_path(address.bucket) &&
      (address.key.empty() || is_tidy_path(without_end(address.key, "/"))))
    return address;
  throw misuse(quote(without_secrets(text)) + " is not the address of an object or a folder",
               "write it as s3://BUCKET/KEY, with no empty, . or .. part. Credentials go in "
               "AWS's variables or files.");
}

Bucket::Bucket(std::string name, Settings settings)
    : name_(std::move(name)), aws_(AwsSettings::from_environment()), region_(aws_.region) {
  if (!aws_.certificate_file.empty()) settings.certificate_file = aws_.certificate_file;
  settings_ = std::make_shared<Settings>(std::move(settings));
}

// Amazon's certificates do not cover a bucket with dots as a host of its own.
Url Bucket::url_of_bucket() const {
  if (aws_.endpoint)
    return {aws_.endpoint->scheme, {}, aws_.endpoint->host, aws_.endpoint->path + "/" + name_, {}};
  const std::scoped_lock lock(mutex_);
  const std::string host =
      fmt::format("s3.{}.amazonaws.com{}", region_, region_.starts_with("cn-") ? ".cn" : "");
  const bool is_label = name_ == lowercase(name_) && name_.find_first_of("._") == std::string::npos;
  return {"https", {}, is_label ? name_ + "." + host : host, is_label ? "" : "/" + name_, {}};
}

Request Bucket::request_for(const std::string& key, const std::string& query) const {
  Url url = url_of_bucket();
  if (!key.empty() || url.path.empty()) url.path += "/" + percent_encoded(key, "/");
  if (!query.empty()) url.query = "?" + query;
  return {BucketAddress{name_, key}.text(), std::move(url), settings_, shared_from_this()};
}

Reply Bucket::exchange(const Url& url, Message message, const Receiver& receiver) const {
  Credentials credentials = aws_.credentials();
  if (!credentials.token.empty())
    message.headers.push_back("x-amz-security-token: " + credentials.token);
  message.headers.emplace_back("x-amz-content-sha256: UNSIGNED-PAYLOAD");
  message.key_id = std::move(credentials.key_id);
  message.secret = std::move(credentials.secret);
  std::unique_lock lock(mutex_);
  message.region = region_;
  lock.unlock();
  Reply reply = remote::exchange(url, message, *settings_, receiver);
  lock.lock();
  was_reached_ |= reply.status != 0;
  return reply;
}

Bucket::Answer Bucket::ask(const Request& request, const Message& message) const {
  constexpr long kServerError = 500;
  constexpr long kNotImplemented = 501;
  std::unique_lock lock(mutex_);
  Retries retries(request, was_reached_);
  lock.unlock();
  while (true) {
    Answer answer;
    answer.reply =
        exchange(request.url, message, [&](const Reply&, std::span<const std::byte> data) {
          return answer.text.append(reinterpret_cast<const char*>(data.data()), data.size())
                     .size() < kLongestBucketAnswer;
        });
    Reply& reply = answer.reply;
    // A store that has said 200, to keep the connection open, may still fail.
    if (std::string_view(message.method) == "POST" && !error_code_in(answer.text).empty()) {
      reply.excuse = answer.text;
      reply.status =
          has_word("InternalError SlowDown", error_code_in(answer.text)) ? kServerError : 400;
    }
    const bool is_refusal =
        (reply.status >= 300 && reply.status < kServerError && reply.status != 408 &&
         reply.status != 429 && error_code_in(reply.excuse) != "RequestTimeout") ||
        reply.status == kNotImplemented;
    if (reply.mishap == Reply::Mishap::none && (answer.is_success() || is_refusal)) return answer;
    retries.wait_after(reply);
  }
}

Listing Bucket::list(const std::string& folder, const std::string& start) const {
  Listing listing;
  std::string token;
  bool has_moved = false;
  for (std::set<std::string> seen;;) {
    Request request = request_for(
        {}, fmt::format("{}delimiter=%2F&encoding-type=url&list-type=2&prefix={}",
                        token.empty() ? "" : "continuation-token=" + percent_encoded(token) + "&",
                        percent_encoded(folder + start)));
    request.name += folder;
    request.action = "list";
    const Answer answer = ask(request, {});
    // Every job starts with a listing, so this is where a bucket's region is learned.
    if (const std::string region(answer.reply.header("x-amz-bucket-region"));
        !answer.is_success() && is_region_name(region) && !std::exchange(has_moved, true)) {
      const std::scoped_lock lock(mutex_);
      if (std::exchange(region_, region) != region) continue;
    }
    if (!answer.is_success()) throw request.failure(answer.reply);
    const std::optional<std::string> next = add_page(answer.text, folder, listing);
    if (!next || (!next->empty() && !seen.insert(*next).second) ||
        listing.files.size() + listing.folders.size() + seen.size() > kMostListed) {
      throw request.failure(request.url.host + " does not answer as S3 does, or without end",
                            "check AWS_ENDPOINT_URL, and any proxy.", EPROTO);
    }
    if (next->empty()) break;
    token = *next;
  }
  for (std::vector<std::string>* names : {&listing.files, &listing.folders}) {
    std::ranges::sort(*names);
    names->erase(std::ranges::unique(*names).begin(), names->end());
  }
  return listing;
}

std::string Bucket::hint_for(const std::string& error_code, long status) const {
  if (error_code == "NoSuchBucket") return "check the bucket's name, and AWS_ENDPOINT_URL.";
  if (status == 404) return "check the key.";
  if (error_code == "RequestTimeTooSkewed") return "set this machine's clock.";
  if (error_code == "ExpiredToken") return "renew your credentials.";
  if (status / 100 == 3 || error_code == "AuthorizationHeaderMalformed")
    return "set AWS_REGION to the bucket's region. A redirect is never followed.";
  if (status != 401 && status != 403) return "check AWS_ENDPOINT_URL, and any proxy.";
  if (aws_.fixed.key_id.empty() && aws_.process.empty()) {
    return "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
           "AWS_PROFILE. An instance's role is not used: "
           "`aws configure export-credentials --format env` prints its keys.";
  }
  return "check your credentials, and that they may list, read and write there.";
}

std::string text_in_answer(std::string_view answer, const char* path) {
  pugi::xml_document document;
  document.load_buffer(answer.data(), answer.size());
  return document.first_element_by_path(path).text().get();
}

std::string error_code_in(std::string_view answer) {
  static const RE2 word("(?:[A-Z][a-z]*[0-9]*){1,8}");
  const std::string code = text_in_answer(answer, "Error/Code");
  return RE2::FullMatch(code, word) ? code : "";
}

std::optional<std::string> add_page(std::string_view answer, const std::string& folder,
                                    Listing& listing) {
  pugi::xml_document document;
  if (!document.load_buffer(answer.data(), answer.size())) return std::nullopt;
  const pugi::xml_node page = document.child("ListBucketResult");
  const bool is_encoded = std::string_view(page.child_value("EncodingType")) == "url";
  const auto add = [&](std::string key, std::string_view end, std::vector<std::string>& names) {
    if (is_encoded) std::ranges::replace(key, '+', ' ');
    if (is_encoded) key = percent_decoded(key);
    if (!key.starts_with(folder)) return;
    const std::string name = without_end(key.substr(folder.size()), end);
    if (!name.empty() && name == base_name(name) && is_tidy_path(name)) names.push_back(name);
  };
  for (const pugi::xml_node object : page.children("Contents"))
    add(object.child_value("Key"), "", listing.files);
  for (const pugi::xml_node prefix : page.children("CommonPrefixes"))
    add(prefix.child_value("Prefix"), "/", listing.folders);
  const bool goes_on = page.child("IsTruncated").text().as_bool();
  const std::string next = goes_on ? page.child_value("NextContinuationToken") : "";
  return page.empty() || (goes_on && next.empty()) ? std::nullopt : std::optional(next);
}

}  // namespace anyweights::remote
