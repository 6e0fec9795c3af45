#include "codecs/pickle/writer.h"

#include <bit>
#include <utility>

#include "codecs/packing.h"
#include "core/errors.h"
#include "core/text.h"

namespace anyweights::pickle {

using enum Opcode;

Writer::Writer() { put(PROTO).out_ += '\2'; }

Writer& Writer::put(Opcode opcode) {
  out_ += static_cast<char>(opcode);
  return *this;
}

Writer& Writer::integer(std::int64_t value) {
  if (std::in_range<std::uint8_t>(value)) {
    append_number<std::uint8_t>(put(BININT1).out_, value);
  } else if (std::in_range<std::int32_t>(value)) {
    append_number<std::uint32_t>(put(BININT).out_, value);
  } else {
    big_integer({reinterpret_cast<const char*>(&value), sizeof value});
  }
  return *this;
}

Writer& Writer::big_integer(std::string_view bytes) {
  append_number<std::uint8_t>(put(LONG1).out_, bytes.size());
  out_ += bytes;
  return *this;
}

Writer& Writer::real(double value) {
  const std::uint64_t big_endian = __builtin_bswap64(std::bit_cast<std::uint64_t>(value));
  append_number<std::uint64_t>(put(BINFLOAT).out_, big_endian);
  return *this;
}

Writer& Writer::text(std::string_view utf8) {
  if (!std::in_range<std::uint32_t>(utf8.size())) {
    throw unsupported("a value of " + human_bytes(utf8.size()), "is too long for a pickle");
  }
  append_number<std::uint32_t>(put(BINUNICODE).out_, utf8.size());
  out_ += utf8;
  return *this;
}

// The protocol has no opcode for bytes, so Python writes them as text to be encoded.
Writer& Writer::bytes(std::string_view bytes) {
  std::string latin1;
  for (const char byte : bytes) append_utf8(latin1, static_cast<unsigned char>(byte));
  return global("_codecs.encode").text(latin1).text("latin1").put(TUPLE2).put(REDUCE);
}

Writer& Writer::global(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  put(GLOBAL).out_.append(name.substr(0, dot)).append("\n").append(name.substr(dot + 1)) += '\n';
  return *this;
}

std::uint32_t Writer::memoize() {
  append_number<std::uint32_t>(put(LONG_BINPUT).out_, memoized_);
  return memoized_++;
}

Writer& Writer::recall(std::uint32_t number) {
  append_number<std::uint32_t>(put(LONG_BINGET).out_, number);
  return *this;
}

std::string Writer::finish() { return std::move(put(STOP).out_); }

}  // namespace anyweights::pickle
