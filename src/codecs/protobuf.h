// The protobuf wire format, read where it lies. The usual libraries want a whole message in memory,
// stop at 2 GiB and hide offsets; here a payload is not read until someone asks for it.
//
//     for (const Field& field : Message(source, limits)) {
//       if (field.number == kLayer) names.push_back(field.message().text(kName));
//     }
#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/files.h"
#include "core/bytes.h"
#include "io/cursor.h"

namespace anyweights::protobuf {

enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

/// Takes a varint off the front of `text`. Empty if it is cut off, or longer than ten bytes.
inline std::optional<std::uint64_t> take_varint(std::string_view& text) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < text.size() && i < 10; ++i) {
    const auto byte = static_cast<std::uint8_t>(text[i]);
    value |= std::uint64_t{byte & 0x7fU} << (7 * i);
    if (byte < 0x80) {
      text.remove_prefix(i + 1);
      return value;
    }
  }
  return std::nullopt;
}

/// Throws if it is cut off or too long.
std::uint64_t read_varint(Cursor& cursor);

class Field;

/// A range of fields, in file order. Cheap to copy. The messages of one source share a buffer, so
/// they belong to one thread; the `Bytes` that they give out do not.
///
/// Whatever meets malformed bytes, or a field of another wire type than it expects, throws.
class Message {
 public:
  class Iterator;

  /// All of `source`. Messages nest no deeper than `Limits::depth`.
  Message(Source source, const Limits& limits);

  Iterator begin() const;
  static std::default_sentinel_t end() { return {}; }

  const std::string& file() const;
  std::uint64_t offset() const { return begin_; }  ///< In the source.
  std::uint64_t size() const { return end_ - begin_; }
  BytesPtr bytes() const;

  // Each of these takes one pass over the fields. As in protobuf, the last of a number counts, and
  // an absent field is zero or empty.
  std::optional<Field> find(std::uint32_t number) const;
  std::uint64_t integer(std::uint32_t number) const;
  std::string text(std::uint32_t number) const;

  /// A message that comes in several parts is merged, as in protobuf, into a source of its own.
  Message child(std::uint32_t number) const;

  /// A repeated message field. Throws past `Limits::objects`.
  std::vector<Message> children(std::uint32_t number) const;
  std::vector<std::string> texts(std::uint32_t number) const;

  /// A short repeated varint field, such as a shape. Throws past `Limits::objects`.
  std::vector<std::int64_t> integers(std::uint32_t number) const;

  /// A repeated numeric field of the wire type `element`, packed or not and in any number of runs,
  /// as the low `width` bytes of each value. One packed run of fixed values is a plain part of the
  /// source; anything else is passed over once now, to count it, and decoded when it is read.
  /// `is_signed` matters only when other values are put back.
  BytesPtr numbers(std::uint32_t number, Wire element, std::size_t width,
                   bool is_signed = false) const;

  /// The message that fills this range of the source, in a source that is not itself one.
  Message part(std::uint64_t offset, std::uint64_t size) const;

 private:
  friend class Field;
  struct Reader;

  std::shared_ptr<Reader> reader_;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t depth_ = 0;
};

class Field {
 public:
  std::uint32_t number = 0;
  Wire wire = Wire::varint;
  std::uint64_t offset = 0;  ///< Of its tag, in the source.

  std::uint64_t end() const { return payload_.end_; }  ///< Where the next field starts.

  /// Any field that is not delimited. Cast it to a signed type for int32 and int64.
  std::uint64_t integer() const;
  /// A float or a double.
  double real() const;
  /// Not checked to be UTF-8. Throws past `Limits::header_bytes`.
  std::string text() const;
  BytesPtr bytes() const;
  Message message() const;

 private:
  friend class Message;

  explicit Field(Message around) : payload_(std::move(around)) {}
  void expect(bool wire_fits) const;

  Message payload_;
  std::uint64_t value_ = 0;
};

class Message::Iterator {
 public:
  explicit Iterator(const Message& message);

  const Field& operator*() const { return field_; }
  Iterator& operator++();
  bool operator==(std::default_sentinel_t /*end*/) const { return field_.offset == end_; }

 private:
  Field field_;
  std::uint64_t end_;
};

/// A field as far as the head of a file shows it.
struct Glimpse {
  std::uint32_t number = 0;
  Wire wire = Wire::varint;
  std::uint64_t value = 0;     ///< Of a delimited field: its length.
  std::string_view payload{};  ///< Shorter than `value` if the head ends first.
};

/// For probes: the fields that start in `head`, or none if it cannot be the start of a message.
std::vector<Glimpse> glimpse(std::string_view head);

/// Whether there are `fields`, and each has the wire type that its number stands for in `wires`:
/// 'v' for a varint, 'd' for delimited, '-' for no such field. The first letter is for field 1.
bool conforms(const std::vector<Glimpse>& fields, std::string_view wires);

}  // namespace anyweights::protobuf
