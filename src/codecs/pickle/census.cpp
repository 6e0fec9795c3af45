#include "codecs/pickle/census.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "codecs/pickle/opcodes.h"

namespace anyweights::pickle {
namespace {

struct Form {
  enum class Effect : std::uint8_t { unknown, none, object, memo };

  Effect effect = Effect::unknown;
  std::uint8_t operand_bytes = 0;
  bool operand_is_length = false;
  std::uint8_t lines = 0;
};

constexpr std::array<Form, 256> kForms = [] {
  std::array<Form, 256> forms{};
  const auto give = [&](Form form, std::initializer_list<Opcode> opcodes) {
    for (const Opcode opcode : opcodes) forms.at(static_cast<std::size_t>(opcode)) = form;
  };
  using enum Opcode;
  using enum Form::Effect;
  give({none}, {STOP, POP, POP_MARK, APPEND, APPENDS, ADDITEMS, SETITEM, SETITEMS, BUILD});
  give({none, 1}, {PROTO});
  give({none, 8}, {FRAME});
  give({memo}, {MEMOIZE});
  give({memo, 1}, {BINPUT});
  give({memo, 4}, {LONG_BINPUT});
  give({.effect = memo, .lines = 1}, {PUT});
  give({object}, {MARK, DUP, NONE, NEWTRUE, NEWFALSE, BINPERSID, STACK_GLOBAL});
  give({object}, {EMPTY_DICT, EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET, DICT, LIST, FROZENSET});
  give({object}, {TUPLE, TUPLE1, TUPLE2, TUPLE3, REDUCE, NEWOBJ, NEWOBJ_EX, OBJ});
  give({object, 1}, {BININT1, BINGET, EXT1});
  give({object, 2}, {BININT2, EXT2});
  give({object, 4}, {BININT, LONG_BINGET, EXT4});
  give({object, 8}, {BINFLOAT});
  give({object, 1, true}, {LONG1, SHORT_BINSTRING, SHORT_BINBYTES, SHORT_BINUNICODE});
  give({object, 4, true}, {LONG4, BINSTRING, BINBYTES, BINUNICODE});
  give({object, 8, true}, {BINBYTES8, BINUNICODE8, BYTEARRAY8});
  give({.effect = object, .lines = 1}, {INT, LONG, FLOAT, STRING, UNICODE, GET, PERSID});
  give({.effect = object, .lines = 2}, {GLOBAL, INST});
  return forms;
}();

void skip_operand(const Form& form, Cursor& cursor) {
  if (form.operand_bytes > 0) {
    std::uint64_t operand = 0;
    std::memcpy(&operand, cursor.view(form.operand_bytes).data(), form.operand_bytes);
    if (form.operand_is_length) cursor.skip(operand);
  }
  for (unsigned left = form.lines; left > 0;) left -= cursor.number<char>() == '\n' ? 1U : 0U;
}

}  // namespace

std::uint64_t count_objects(Cursor cursor, std::uint64_t most) {
  std::uint64_t objects = 0;
  std::uint64_t memos = 0;
  try {
    for (bool stopped = false; std::max(objects, memos) <= most;) {
      const auto opcode = cursor.number<Opcode>();
      const Form& form = kForms.at(static_cast<std::size_t>(opcode));
      if (form.effect == Form::Effect::unknown || (stopped && opcode != Opcode::PROTO)) break;
      stopped = opcode == Opcode::STOP;
      skip_operand(form, cursor);
      objects += form.effect == Form::Effect::object ? 1 : 0;
      memos += form.effect == Form::Effect::memo ? 1 : 0;
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;  // The interpreter will meet any other.
  }
  return std::max(objects, memos);
}

}  // namespace anyweights::pickle
