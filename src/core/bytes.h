// The simplest kinds of `Bytes`, which every other layer builds on.
#pragma once

#include <cstdint>
#include <forward_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "anyweights/bytes.h"
#include "core/scratch.h"

namespace anyweights {

/// Bytes, and what to call them in a message.
struct Source {
  std::string name;
  BytesPtr bytes;
};

/// The traits of bytes that read both. They are `checksummed` if either has a checksum to compare.
Bytes::Traits combined(Bytes::Traits a, Bytes::Traits b);

/// The base of bytes that are worked out from other bytes, and inherit the traits, the checksums
/// and any absence of them all.
class View : public Bytes {
 public:
  void verify() const override;
  Traits traits() const override;
  const Error* absence() const override;

 protected:
  View(BytesPtr source, std::uint64_t size) : Bytes(size), source_(std::move(source)) {}
  const Bytes& source() const { return *source_; }
  const BytesPtr& shared_source() const { return source_; }

  /// For a constructor: the view reads this too.
  void add_source(BytesPtr source) { further_sources_.push_front(std::move(source)); }

 private:
  BytesPtr source_;
  std::forward_list<BytesPtr> further_sources_;  // Most views have none, and this is one word.
};

/// Part of `source`. The caller has checked that it fits.
BytesPtr subrange(BytesPtr source, std::uint64_t offset, std::uint64_t size);

/// Stands for `size` bytes that cannot be had.
BytesPtr absent_bytes(std::uint64_t size, Error reason);

/// At most `size` bytes from `offset`.
std::string read_string(const Bytes& bytes, std::uint64_t offset, std::uint64_t size);

template <class T>
BytesPtr bytes_of(std::span<const T> values) {
  return own_bytes(std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes()));
}

}  // namespace anyweights
