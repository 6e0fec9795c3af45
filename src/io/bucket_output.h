// An output in a bucket. Each file is a multipart upload, whose parts go from their sources to the
// store through memory alone. No upload is completed until all are whole.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/output.h"
#include "io/remote/upload.h"

namespace anyweights {

bool goes_to_bucket(const Output& output);

/// The steps of `write_to_bucket`, for a team. What is not published is aborted.
class BucketWriter {
 public:
  /// `output` and `options` must outlive it. Throws unless all files go to one bucket.
  BucketWriter(const Output& output, const SaveOptions& options);

  /// Throws if anything is in the way, unless that may be replaced.
  void require_room() const;

  /// Of these indices in the output. Every checksum of their sources is compared.
  void upload(std::span<const std::size_t> files);

  /// What another process needs to publish the files that this one has uploaded.
  std::string receipts() const;
  void take_receipts(const std::string& receipts);

  /// Completes every upload, the last one last. Returns the outdated files that it removed.
  std::vector<std::string> publish();

  /// Says that another process has done that.
  void mark_published();

 private:
  std::vector<std::string> taken_paths() const;

  const Output& output_;
  const SaveOptions& options_;
  std::shared_ptr<const remote::Bucket> bucket_;
  std::deque<remote::Upload> uploads_;  // For each file.
  std::vector<std::size_t> uploaded_;
};

Written write_to_bucket(const Output& output, const SaveOptions& options);

}  // namespace anyweights
