#include "io/remote/upload.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>
#include <cerrno>
#include <future>
#include <pugixml.hpp>
#include <random>
#include <sstream>

#include "io/output_path.h"

namespace anyweights::remote {
namespace {

constexpr const char* kMarkHeader = "x-amz-meta-anyweights-upload-v1";
constexpr const char* kBinary = "Content-Type: application/octet-stream";
constexpr long kNotFound = 404;
constexpr long kConflict = 409;
constexpr long kPreconditionFailed = 412;

// The store refuses a part that was changed on the way.
std::vector<std::string> headers_for(std::span<const std::byte> body) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  std::array<unsigned char, EVP_MAX_MD_SIZE> text{};
  unsigned size = 0;
  // A machine in FIPS mode has no MD5.
  if (EVP_Digest(body.data(), body.size(), digest.data(), &size, EVP_md5(), nullptr) != 1)
    return {kBinary};
  EVP_EncodeBlock(text.data(), digest.data(), static_cast<int>(size));
  return {kBinary, fmt::format("Content-MD5: {}", reinterpret_cast<const char*>(text.data()))};
}

std::string list_of_parts(std::span<const std::string> tags) {
  pugi::xml_document document;
  pugi::xml_node list = document.append_child("CompleteMultipartUpload");
  list.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
  for (std::size_t i = 0; i < tags.size(); ++i) {
    pugi::xml_node part = list.append_child("Part");
    part.append_child("PartNumber").text() = i + 1;
    part.append_child("ETag").text() = tags[i].c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return text.str();
}

}  // namespace

Request Upload::request_for(const std::string& query) const {
  Request request = bucket_->request_for(key_, query);
  request.action = "write";
  return request;
}

// On a thread of its own, since this one may have been told to stop.
Upload::~Upload() {
  if (!is_ours_) return;
  try {
    std::async(std::launch::async, [this] {
      Request request = request_for("uploadId=" + percent_encoded(id_));
      const auto hasty = std::make_shared<Settings>(*request.settings);
      hasty->retries = std::min<std::uint64_t>(hasty->retries, 1);
      request.settings = hasty;
      bucket_->ask(request, {"DELETE"});
    }).get();
  } catch (const std::exception&) {
    return;  // The failure that led here is the one to report.
  }
}

void Upload::begin(std::size_t parts) {
  std::random_device random;
  mark_ = fmt::format("{:08x}{:08x}", random(), random());
  tags_.resize(parts);
  if (parts == 0) return;
  // On a thread of its own: an upload that is stopped before its id comes cannot be aborted.
  const Request request = request_for("uploads=");
  const Message message{"POST", {kBinary, fmt::format("{}: {}", kMarkHeader, mark_)}};
  const Bucket::Answer answer =
      std::async(std::launch::async, [&] { return bucket_->ask(request, message); }).get();
  if (!answer.is_success()) throw request.failure(answer.reply);
  id_ = text_in_answer(answer.text, "InitiateMultipartUploadResult/UploadId");
  if (id_.empty())
    throw request.failure("the store began no upload", "check AWS_ENDPOINT_URL.", EPROTO);
  is_ours_ = true;
}

void Upload::send(std::size_t part, std::span<const std::byte> data) {
  const Request request =
      request_for(fmt::format("partNumber={}&uploadId={}", part + 1, percent_encoded(id_)));
  const Bucket::Answer answer = bucket_->ask(request, {"PUT", headers_for(data), data});
  if (!answer.is_success()) throw request.failure(answer.reply);
  tags_.at(part) = answer.reply.header("etag");
  if (tags_[part].empty())
    throw request.failure("the store gave a part no ETag", "check any proxy.", EPROTO);
}

bool Upload::is_there() const {
  Message message;
  if (!tags_.empty()) message.headers.emplace_back("Range: bytes=0-0");
  return bucket_->ask(request_for({}), message).reply.header(kMarkHeader) == mark_;
}

void Upload::complete(bool replace) {
  const std::string body = tags_.empty() ? "" : list_of_parts(tags_);
  const Request request = request_for(tags_.empty() ? "" : "uploadId=" + percent_encoded(id_));
  Message message{tags_.empty() ? "PUT" : "POST",
                  {tags_.empty() ? kBinary : "Content-Type: application/xml"},
                  std::as_bytes(std::span(body))};
  if (tags_.empty()) message.headers.push_back(fmt::format("{}: {}", kMarkHeader, mark_));
  if (!replace) message.headers.emplace_back("If-None-Match: *");
  Bucket::Answer answer = bucket_->ask(request, message);
  // Without conditional writes, the look that was taken before must do.
  if (!replace && error_code_in(answer.reply.excuse) == "NotImplemented") {
    message.headers.pop_back();
    answer = bucket_->ask(request, message);
  }
  const bool is_confirmed =
      answer.is_success() &&
      (tags_.empty() || !text_in_answer(answer.text, "CompleteMultipartUploadResult/ETag").empty());
  // The answer to an earlier try may have been lost.
  if (is_confirmed || is_there()) return mark_complete();
  if (answer.reply.status == kPreconditionFailed || answer.reply.status == kConflict)
    throw already_exists(request.name);
  if (!answer.is_success()) throw request.failure(answer.reply);
  throw request.failure("the store did not confirm the upload", "try again.", EPROTO);
}

std::vector<std::string> Upload::receipt() const {
  std::vector<std::string> receipt = {id_, mark_};
  receipt.insert(receipt.end(), tags_.begin(), tags_.end());
  return receipt;
}

void Upload::take_receipt(std::span<const std::string> receipt) {
  id_ = receipt[0];
  mark_ = receipt[1];
  tags_.assign(receipt.begin() + 2, receipt.end());
}

void remove_object(const Bucket& bucket, const std::string& key) {
  Request request = bucket.request_for(key);
  request.action = "remove";
  const Bucket::Answer answer = bucket.ask(request, {"DELETE"});
  if (!answer.is_success() && answer.reply.status != kNotFound) throw request.failure(answer.reply);
}

}  // namespace anyweights::remote
