#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "core/bytes.h"
#include "io/file.h"

namespace anyweights {

/// Gives random access to a stream that has none. A few megabytes stay in memory; a longer stream,
/// or one of very many, goes to a temporary file. Not thread-safe.
class Spool {
 public:
  /// `name` stands for the stream in messages.
  explicit Spool(std::string name) : name_(std::move(name)) {}

  std::uint64_t size() const { return written_ + pending_.size(); }

  void append(std::span<const std::byte> data);

  /// All that was appended. `checksummed` says that it has been held to a checksum.
  BytesPtr finish(bool checksummed) &&;

  /// Moves all that was appended to the file, so that what `finish` gives has a location.
  void flush();

 private:
  std::string name_;
  std::string pending_;
  Descriptor file_;
  std::uint64_t written_ = 0;
};

/// `source` itself, or a spooled copy if going back in it is costly.
Source seekable(Source source);

}  // namespace anyweights
