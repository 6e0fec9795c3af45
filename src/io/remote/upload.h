#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/remote/bucket.h"

namespace anyweights::remote {

/// A multipart upload. Nothing of it can be seen until it is completed.
class Upload {
 public:
  static constexpr std::uint64_t kMostParts = 10'000;

  Upload(std::shared_ptr<const Bucket> bucket, std::string key)
      : bucket_(std::move(bucket)), key_(std::move(key)) {}
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  /// Aborts it, if this process began it and it is not complete.
  ~Upload();

  /// An empty object has no parts.
  void begin(std::size_t parts);

  /// Safe from many threads, each with a part of its own.
  void send(std::size_t part, std::span<const std::byte> data);

  /// Makes the object. Unless `replace` is set, there must be none.
  void complete(bool replace);

  /// What another process needs to complete it.
  std::vector<std::string> receipt() const;
  void take_receipt(std::span<const std::string> receipt);

  /// Says that another process has completed it.
  void mark_complete() { is_ours_ = false; }

 private:
  Request request_for(const std::string& query) const;
  bool is_there() const;

  std::shared_ptr<const Bucket> bucket_;
  std::string key_;
  std::string id_;
  std::string mark_;  // In the object's metadata, to know it by.
  std::vector<std::string> tags_;
  bool is_ours_ = false;
};

/// Does nothing if there is no such object.
void remove_object(const Bucket& bucket, const std::string& key);

}  // namespace anyweights::remote
