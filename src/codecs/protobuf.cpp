#include "codecs/protobuf.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "codecs/protobuf_editing.h"
#include "core/errors.h"
#include "core/reversible.h"
#include "core/text.h"
#include "views/joined.h"

namespace anyweights::protobuf {
namespace {

constexpr std::size_t kLongestHeader = 20;
constexpr std::uint64_t kLargestNumber = (1U << 29) - 1;

constexpr std::size_t fixed_bytes(Wire wire) { return wire == Wire::fixed32 ? 4 : 8; }

// A number, or the length of a delimited field.
std::optional<std::uint64_t> take_value(std::string_view& text, Wire wire) {
  if (wire == Wire::varint || wire == Wire::delimited) return take_varint(text);
  if (text.size() < fixed_bytes(wire)) return std::nullopt;
  std::uint64_t value = 0;
  std::memcpy(&value, text.data(), fixed_bytes(wire));
  text.remove_prefix(fixed_bytes(wire));
  return value;
}

// Groups are left out: no model format has them.
bool is_tag(std::uint64_t tag) {
  const auto wire = static_cast<Wire>(tag & 7);
  return tag >> 3 != 0 && tag >> 3 <= kLargestNumber &&
         (wire <= Wire::delimited || wire == Wire::fixed32);
}

// Whole values of a repeated field that lie together, few enough to decode for any one of them.
struct Piece {
  std::uint64_t offset = 0;
  std::uint64_t first = 0;  // How many values come before.
  std::uint32_t size = 0;
  bool tagged = false;  // Each value follows a tag.
};
constexpr std::uint32_t kPieceBytes = 16 << 10;

class Numbers final : public View {
 public:
  Numbers(Source source, std::vector<Piece> pieces, std::uint64_t count, Wire wire,
          std::size_t width)
      : View(std::move(source.bytes), count * width),
        file_(std::move(source.name)),
        pieces_(std::move(pieces)),
        wire_(wire),
        width_(width) {}

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    Scratch scratch;
    auto piece = std::ranges::upper_bound(pieces_, offset / width_, {}, &Piece::first) - 1;
    for (; !out.empty(); ++piece) {
      const std::uint64_t start = piece->first * width_;
      const std::uint64_t end = piece + 1 == pieces_.end() ? size() : piece[1].first * width_;
      const std::span<std::byte> values = scratch.take(end - start + sizeof(std::uint64_t));
      decode(*piece, end - start, values.data());
      const std::size_t taken = std::min<std::uint64_t>(out.size(), end - offset);
      std::memcpy(out.data(), &values[offset - start], taken);
      offset += taken;
      out = out.subspan(taken);
    }
  }

  // Stores eight bytes for each value, of which the next overwrites all but `width_`.
  void decode(const Piece& piece, std::size_t size, std::byte* out) const {
    const std::string stored = read_string(source(), piece.offset, piece.size);
    std::string_view rest = stored;
    for (std::size_t at = 0; at < size; at += width_) {
      if (piece.tagged) take_varint(rest);
      const std::optional<std::uint64_t> value = take_value(rest, wire_);
      if (!value) {
        throw damaged(file_, "it has a malformed number after byte " + grouped(piece.offset));
      }
      std::memcpy(out + at, &*value, sizeof *value);
    }
  }

  std::string file_;
  std::vector<Piece> pieces_;
  Wire wire_;
  std::size_t width_;
};

bool ends_value(char byte) { return static_cast<std::uint8_t>(byte) < 0x80; }

}  // namespace

std::uint64_t read_varint(Cursor& cursor) {
  std::string_view rest = cursor.view(std::min<std::uint64_t>(cursor.remaining(), 10));
  const auto value = take_varint(rest);
  if (!value) throw damaged(cursor.file(), "it has a malformed number");
  cursor.seek(cursor.position() - rest.size());
  return *value;
}

struct Message::Reader {
  Source source;
  Limits limits;
  Cursor cursor{source, "a protobuf field"};
  // A message up to this size is buffered whole, so that further passes over it read nothing.
  std::uint64_t small = source.bytes->traits().forward_only ? 16 << 20 : 4 << 10;

  std::string_view view(std::uint64_t offset, std::uint64_t size) {
    cursor.seek(offset);
    return cursor.view(size);
  }

  Error fault(std::uint64_t offset, std::string_view predicate) const {
    return damaged(source.name,
                   fmt::format("the protobuf field at byte {} {}", grouped(offset), predicate));
  }

  void hold(std::uint64_t items) const {
    if (items > limits.objects) {
      throw over_limit(source.name, "it has a very long list", limits, &Limits::objects);
    }
  }

  // Counts a long list before the rest of it is built.
  void hold(const Message& message, std::uint32_t number, std::uint64_t so_far) const {
    constexpr std::uint64_t kMany = 100'000;
    hold(so_far);
    if (so_far != kMany) return;
    std::uint64_t count = 0;
    for (const Field& field : message) hold(count += field.number == number ? 1 : 0);
  }

  // Cuts a packed run into pieces, and returns the new count of values.
  std::uint64_t cut(const Message& run, Wire wire, std::uint64_t count, std::vector<Piece>& out) {
    for (std::uint64_t at = run.begin_; at < run.end_; at += out.back().size) {
      auto size = static_cast<std::uint32_t>(std::min<std::uint64_t>(run.end_ - at, kPieceBytes));
      std::uint64_t values = size / fixed_bytes(wire);
      if (wire == Wire::varint) {
        const std::string_view text = view(at, size);
        values = static_cast<std::uint64_t>(std::ranges::count_if(text, ends_value));
        while (size > 0 && !ends_value(text[size - 1])) --size;
      } else {
        size = static_cast<std::uint32_t>(values * fixed_bytes(wire));
      }
      if (size == 0) throw fault(run.begin_, "ends inside a number");
      out.push_back({at, count, size, false});
      count += values;
    }
    return count;
  }
};

Message::Message(Source source, const Limits& limits)
    : reader_(std::make_shared<Reader>(Reader{std::move(source), limits})),
      end_(reader_->source.bytes->size()) {}

Message::Iterator Message::begin() const { return Iterator(*this); }

const std::string& Message::file() const { return reader_->source.name; }

BytesPtr Message::bytes() const { return subrange(reader_->source.bytes, begin_, size()); }

std::optional<Field> Message::find(std::uint32_t number) const {
  std::optional<Field> last;
  for (const Field& field : *this) {
    if (field.number == number) last = field;
  }
  return last;
}

std::uint64_t Message::integer(std::uint32_t number) const {
  const auto field = find(number);
  return field ? field->integer() : 0;
}

std::string Message::text(std::uint32_t number) const {
  const auto field = find(number);
  return field ? field->text() : std::string();
}

Message Message::child(std::uint32_t number) const {
  const std::vector<Message> parts = children(number);
  if (parts.size() == 1) return parts.front();
  Message whole = *this;
  whole.begin_ = end_;
  if (parts.empty()) return whole;
  std::vector<BytesPtr> payloads(parts.size());
  std::ranges::transform(parts, payloads.begin(), &Message::bytes);
  whole = Message({file(), joined(std::move(payloads))}, reader_->limits);
  whole.depth_ = depth_ + 1;
  return whole;
}

std::vector<Message> Message::children(std::uint32_t number) const {
  std::vector<Message> found;
  for (const Field& field : *this) {
    if (field.number != number) continue;
    found.push_back(field.message());
    reader_->hold(*this, number, found.size());
  }
  return found;
}

std::vector<std::string> Message::texts(std::uint32_t number) const {
  std::vector<std::string> found;
  for (const Field& field : *this) {
    if (field.number != number) continue;
    found.push_back(field.text());
    reader_->hold(*this, number, found.size());
  }
  return found;
}

std::vector<std::int64_t> Message::integers(std::uint32_t number) const {
  std::vector<std::int64_t> found;
  for (const Field& field : *this) {
    if (field.number != number) continue;
    if (field.wire != Wire::delimited) {
      found.push_back(static_cast<std::int64_t>(field.integer()));
      reader_->hold(found.size());
      continue;
    }
    const std::string run = field.text();
    const auto count = static_cast<std::uint64_t>(std::ranges::count_if(run, ends_value));
    reader_->hold(found.size() + count);
    if (found.empty()) found.reserve(count);
    for (std::string_view rest = run; !rest.empty();) {
      const auto value = take_varint(rest);
      if (!value) throw reader_->fault(field.offset, "ends inside a number");
      found.push_back(static_cast<std::int64_t>(*value));
    }
  }
  return found;
}

Message Message::part(std::uint64_t offset, std::uint64_t size) const {
  Message part = *this;
  part.begin_ = offset;
  part.end_ = offset + size;
  return part;
}

BytesPtr Message::numbers(std::uint32_t number, Wire element, std::size_t width,
                          bool is_signed) const {
  std::vector<Piece> pieces;
  std::uint64_t count = 0;
  std::uint64_t fields = 0;
  std::uint64_t first = end_;
  std::uint64_t last = end_;
  std::uint64_t stored = 0;
  for (const Field& field : *this) {
    if (field.number != number) continue;
    ++fields;
    first = std::min(first, field.offset);
    last = field.end();
    stored += last - field.offset;
    reader_->hold(pieces.size());
    if (field.wire == Wire::delimited) {
      count = reader_->cut(field.payload_, element, count, pieces);
      continue;
    }
    field.expect(field.wire == element);
    const bool extends = !pieces.empty() && pieces.back().tagged &&
                         pieces.back().offset + pieces.back().size == field.offset &&
                         pieces.back().size < kPieceBytes;
    if (!extends) pieces.push_back({field.offset, count, 0, true});
    pieces.back().size += static_cast<std::uint32_t>(field.payload_.end_ - field.offset);
    ++count;
  }
  if (count == 0) return own_bytes({});
  if (fields == 1 && !pieces[0].tagged && element != Wire::varint &&
      width == fixed_bytes(element)) {
    return subrange(reader_->source.bytes, pieces[0].offset, count * width);
  }
  const NumberStyle style{number, element, width, is_signed, !pieces[0].tagged};
  BytesPtr values =
      std::make_shared<Numbers>(reader_->source, std::move(pieces), count, element, width);
  if (stored != last - first) return values;  // Other fields lie among them.
  return reversible(values,
                    {subrange(reader_->source.bytes, first, stored),
                     [style](const BytesPtr& others) { return numbers_field(style, others); }});
}

Message::Iterator::Iterator(const Message& message) : field_(message), end_(message.end_) {
  if (message.size() > 0 && message.size() <= message.reader_->small) {
    message.reader_->view(message.begin_, message.size());
  }
  field_.payload_.end_ = message.begin_;
  ++field_.payload_.depth_;
  ++*this;
}

Message::Iterator& Message::Iterator::operator++() {
  Message& payload = field_.payload_;
  const std::uint64_t start = field_.offset = payload.end_;
  if (start == end_) return *this;

  Reader& reader = *payload.reader_;
  const std::size_t most = std::min<std::uint64_t>(end_ - start, kLongestHeader);
  std::string_view rest = reader.view(start, most);
  const auto tag = take_varint(rest);
  if (tag && !is_tag(*tag)) throw reader.fault(start, "has no valid tag");
  const auto wire = static_cast<Wire>(tag.value_or(0) & 7);
  const auto value = tag ? take_value(rest, wire) : std::nullopt;
  if (!value && most == kLongestHeader) throw reader.fault(start, "has a malformed number");

  payload.begin_ = start + (most - rest.size());
  const std::uint64_t size = wire == Wire::delimited ? value.value_or(0) : 0;
  if (!tag || !value || size > end_ - payload.begin_) {
    if (payload.depth_ > 1) throw reader.fault(start, "runs past the end of its message");
    throw cut_short(
        reader.source.name,
        fmt::format("the protobuf field at byte {} needs {}, but only {} remain", grouped(start),
                    value ? counted(size, "byte") : "more bytes", grouped(end_ - payload.begin_)));
  }
  payload.end_ = payload.begin_ + size;
  field_.number = static_cast<std::uint32_t>(*tag >> 3);
  field_.wire = wire;
  field_.value_ = *value;
  return *this;
}

void Field::expect(bool wire_fits) const {
  if (!wire_fits) throw payload_.reader_->fault(offset, "is of the wrong type");
}

std::uint64_t Field::integer() const {
  expect(wire != Wire::delimited);
  return value_;
}

double Field::real() const {
  if (wire == Wire::fixed32) return std::bit_cast<float>(static_cast<std::uint32_t>(value_));
  expect(wire == Wire::fixed64);
  return std::bit_cast<double>(value_);
}

std::string Field::text() const {
  expect(wire == Wire::delimited);
  Message::Reader& reader = *payload_.reader_;
  if (value_ > reader.limits.header_bytes) {
    throw over_limit(payload_.file(), "it has a text of " + human_bytes(value_), reader.limits,
                     &Limits::header_bytes);
  }
  return std::string(reader.view(payload_.begin_, value_));
}

BytesPtr Field::bytes() const {
  expect(wire == Wire::delimited);
  return payload_.bytes();
}

Message Field::message() const {
  expect(wire == Wire::delimited);
  const Limits& limits = payload_.reader_->limits;
  if (payload_.depth_ > limits.depth) {
    throw over_limit(payload_.file(), "its messages nest too deeply", limits, &Limits::depth);
  }
  return payload_;
}

std::vector<Glimpse> glimpse(std::string_view head) {
  std::vector<Glimpse> fields;
  while (!head.empty()) {
    const bool may_be_cut = head.size() < kLongestHeader;
    const auto tag = take_varint(head);
    if (tag && !is_tag(*tag)) return {};
    const auto wire = static_cast<Wire>(tag.value_or(0) & 7);
    const auto value = tag ? take_value(head, wire) : std::nullopt;
    if (!tag || !value) return may_be_cut ? fields : std::vector<Glimpse>();
    const std::string_view payload = head.substr(0, wire == Wire::delimited ? *value : 0);
    fields.push_back({static_cast<std::uint32_t>(*tag >> 3), wire, *value, payload});
    head.remove_prefix(payload.size());
  }
  return fields;
}

bool conforms(const std::vector<Glimpse>& fields, std::string_view wires) {
  return !fields.empty() && std::ranges::all_of(fields, [&](const Glimpse& field) {
    const char expected = field.number <= wires.size() ? wires[field.number - 1] : '-';
    return (expected == 'v' && field.wire == Wire::varint) ||
           (expected == 'd' && field.wire == Wire::delimited);
  });
}

}  // namespace anyweights::protobuf
