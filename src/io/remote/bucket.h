// A bucket of S3, or of a store that speaks its protocol: where its objects are, and signed
// requests.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "io/directory.h"
#include "io/remote/aws_settings.h"
#include "io/remote/request.h"

namespace anyweights::remote {

/// s3://BUCKET/KEY
struct BucketAddress {
  std::string bucket;
  std::string key;  ///< Empty or ending in a slash for a folder.

  static BucketAddress parse(const std::string& text);
  std::string text() const { return "s3://" + bucket + "/" + key; }
};

/// Signed requests go to one host, which only the user's settings choose, and no redirect is
/// followed. Safe from many threads.
class Bucket : public std::enable_shared_from_this<Bucket> {
 public:
  Bucket(std::string name, Settings settings);

  /// `query` is encoded and sorted, as "partNumber=1&uploadId=x", and has a value for each key.
  Request request_for(const std::string& key, const std::string& query = {}) const;

  /// One try, with a URL that `request_for` gave.
  Reply exchange(const Url& url, Message message, const Receiver& receiver) const;

  struct Answer {
    Reply reply;
    std::string text;

    bool is_success() const { return reply.status / 100 == 2; }
  };

  /// For a short answer. It tries again while that may help, and throws if the server stays out of
  /// reach. A refusal is an answer.
  Answer ask(const Request& request, const Message& message) const;

  /// `folder` is empty or ends in a slash. Only names that begin with `start` are listed, and none
  /// that no path could hold.
  Listing list(const std::string& folder, const std::string& start = {}) const;

  std::string hint_for(const std::string& error_code, long status) const;

 private:
  Url url_of_bucket() const;

  std::string name_;
  AwsSettings aws_;
  std::shared_ptr<const Settings> settings_;
  mutable std::mutex mutex_;  // Guards all below.
  mutable std::string region_;
  mutable bool was_reached_ = false;
};

// These three parse a store's XML.

/// Such as "NoSuchKey". Empty if `answer` is no error. The rest of one may quote the request, and
/// so a secret.
std::string error_code_in(std::string_view answer);

/// The text under a path of elements, such as "Result/Id".
std::string text_in_answer(std::string_view answer, const char* path);

/// Adds a page to the listing of `folder`, and returns the token of the next page, if there is one.
/// Returns nothing if `answer` is no listing.
std::optional<std::string> add_page(std::string_view answer, const std::string& folder,
                                    Listing& listing);

}  // namespace anyweights::remote
