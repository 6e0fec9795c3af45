#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "codecs/pickle/opcodes.h"

namespace anyweights::pickle {

/// Writes a pickle of protocol 2, one opcode at a time.
class Writer {
 public:
  Writer();

  Writer& put(Opcode opcode);
  Writer& integer(std::int64_t value);
  /// From little-endian two's complement, of at most `kLongestInteger` bytes.
  Writer& big_integer(std::string_view bytes);
  Writer& real(double value);
  Writer& boolean(bool value) { return put(value ? Opcode::NEWTRUE : Opcode::NEWFALSE); }
  Writer& text(std::string_view utf8);
  Writer& bytes(std::string_view bytes);
  /// `name` is dotted. It must never come from a file.
  Writer& global(std::string_view name);

  /// Notes the object on top of the stack, and returns the number that `recall` takes.
  std::uint32_t memoize();
  Writer& recall(std::uint32_t number);

  std::string finish();

  static constexpr std::size_t kLongestInteger = 255;

 private:
  std::string out_;
  std::uint32_t memoized_ = 0;
};

}  // namespace anyweights::pickle
