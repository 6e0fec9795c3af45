// FlatBuffers, read where they lie. The usual library wants the whole buffer in memory; here every
// offset is checked as it is followed, and a vector is not read until someone asks for it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "anyweights/files.h"
#include "core/bytes.h"

namespace anyweights::flatbuffer {

/// Cheap to copy. The tables of one source share a cache, so they belong to one thread; the `Bytes`
/// that they give out do not. A field is named by its slot in the schema, and one that is absent is
/// zero or empty. Tables and lists count against `Limits` each time that they are read.
class Table {
 public:
  static Table root(Source source, const Limits& limits);

  const std::string& file() const;

  template <class T>
  T number(std::uint16_t slot) const {
    T value{};
    if (const auto at = field(slot)) copy(*at, &value, sizeof value);
    return value;
  }

  std::optional<Table> table(std::uint16_t slot) const;
  std::vector<Table> tables(std::uint16_t slot) const;

  /// Not checked to be UTF-8.
  std::string text(std::uint16_t slot) const;

  /// A short vector of int32, such as a shape.
  std::vector<std::int32_t> integers(std::uint16_t slot) const;

  /// A vector of numbers that are `width` bytes wide, unread.
  BytesPtr bytes(std::uint16_t slot, std::size_t width = 1) const;

 private:
  struct Reader;
  struct Extent {
    std::uint64_t start = 0;
    std::uint64_t count = 0;
  };

  Table(std::shared_ptr<Reader> reader, std::uint64_t start);

  void copy(std::uint64_t offset, void* out, std::size_t size) const;
  std::optional<std::uint64_t> field(std::uint16_t slot) const;
  Extent vector(std::uint16_t slot, std::size_t width) const;

  std::shared_ptr<Reader> reader_;
  std::uint64_t start_;
};

}  // namespace anyweights::flatbuffer
