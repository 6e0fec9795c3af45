#include "codecs/pickle/pickle.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <vector>

#include "codecs/pickle/builtins.h"
#include "codecs/pickle/census.h"
#include "codecs/pickle/literals.h"
#include "codecs/pickle/opcodes.h"
#include "core/errors.h"

namespace anyweights::pickle {
namespace {

using Values = std::vector<Value*>;
using ListKind = Value::List::Kind;

constexpr int kNewestProtocol = 5;
constexpr std::size_t kLongestName = 4096;
constexpr std::size_t kManyObjects = 200'000;

// Picklers count up from 0. Any other index goes into a tree, because a file could choose numbers
// that collide in a hash table.
class Memo {
 public:
  std::size_t size() const { return counted_.size() + scattered_.size(); }

  void put(std::uint64_t index, Value* value) {
    if (index == counted_.size() && !scattered_.contains(index)) counted_.push_back(value);
    (index < counted_.size() ? counted_[index] : scattered_[index]) = value;
  }

  Value* find(std::uint64_t index) const {
    if (index < counted_.size()) return counted_[index];
    const auto found = scattered_.find(index);
    return found != scattered_.end() ? found->second : nullptr;
  }

 private:
  Values counted_;
  std::map<std::uint64_t, Value*> scattered_;
};

class Machine {
 public:
  Machine(Cursor& cursor, Arena& arena, const Hooks& hooks)
      : cursor_(cursor), arena_(arena), hooks_(hooks) {}

  Value* run() {
    const std::size_t first_node = arena_.nodes().size();
    bool counted = first_node >= kManyObjects;
    std::size_t steps = 0;
    for (Opcode opcode = next(); opcode != Opcode::STOP; opcode = next()) {
      if (auto literal = read_literal(opcode, cursor_)) {
        push(std::move(*literal));
      } else {
        execute(opcode);
      }
      if (!counted && std::max(arena_.nodes().size(), ++steps) >= kManyObjects) {
        counted = true;
        count_ahead();
      }
    }
    for (std::size_t i = first_node; i < arena_.nodes().size(); ++i) {
      if (auto* map = arena_.nodes()[i].as<Value::Map>()) drop_overwritten(*map, arena_);
    }
    return pop();
  }

 private:
  // Building all that the limit allows would take over a gigabyte, only to refuse the file.
  void count_ahead() {
    const std::uint64_t limit = arena_.limits().objects;
    const std::uint64_t made = std::max({arena_.nodes().size(), memo_.size(), stack_.size()});
    const std::uint64_t most = limit - std::min(limit, made);
    if (cursor_.remaining() <= most) return;
    if (count_objects(cursor_, most) > most) arena_.charge(limit);
  }

  Opcode next() {
    leave_frame();
    return cursor_.number<Opcode>();
  }

  // Frames. Python's unpicklers disagree on what an operand that crosses the end of one holds.

  void enter_frame() {
    const auto size = cursor_.number<std::uint64_t>();
    leave_frame();
    if (frame_end_) throw malformed(cursor_, "opens a frame inside another");
    frame_end_ = cursor_.position() + std::min(size, cursor_.remaining() + 1);
  }

  void leave_frame() {
    if (!frame_end_ || cursor_.position() < *frame_end_) return;
    if (cursor_.position() > *frame_end_) throw malformed(cursor_, "runs over the end of a frame");
    frame_end_.reset();
  }

  void execute(Opcode opcode) {
    switch (opcode) {
      using enum Opcode;
      case PROTO: check_protocol(); break;
      case FRAME: enter_frame(); break;
      case READONLY_BUFFER: break;
      case NEXT_BUFFER:
        throw unsupported(cursor_.file(), "was pickled with its buffers kept somewhere else",
                          "save it again with no buffer_callback.");

      case MARK: mark(); break;
      case POP: discard(); break;
      case POP_MARK: pop_to_mark(); break;
      case DUP: reuse(top()); break;

      case PUT: remember(read_index()); break;
      case BINPUT: remember(cursor_.number<std::uint8_t>()); break;
      case LONG_BINPUT: remember(cursor_.number<std::uint32_t>()); break;
      case MEMOIZE: remember(memo_.size()); break;
      case GET: recall(read_index()); break;
      case BINGET: recall(cursor_.number<std::uint8_t>()); break;
      case LONG_BINGET: recall(cursor_.number<std::uint32_t>()); break;

      case TUPLE1: push(Value::List{ListKind::tuple, pop(1)}); break;
      case TUPLE2: push(Value::List{ListKind::tuple, pop(2)}); break;
      case TUPLE3: push(Value::List{ListKind::tuple, pop(3)}); break;
      case TUPLE: push(Value::List{ListKind::tuple, pop_to_mark()}); break;
      case LIST: push(Value::List{ListKind::list, pop_to_mark()}); break;
      case FROZENSET: push(Value::List{ListKind::frozenset, pop_to_mark()}); break;
      case DICT: make_dict(); break;
      case APPEND: append(pop(1)); break;
      case APPENDS:
      case ADDITEMS: append(pop_to_mark()); break;
      case SETITEM: assign(pop(2)); break;
      case SETITEMS: assign(pop_to_mark()); break;

      case GLOBAL: stack_.push_back(read_symbol()); break;
      case EXT1: import_extension(cursor_.number<std::uint8_t>()); break;
      case EXT2: import_extension(cursor_.number<std::uint16_t>()); break;
      case EXT4: import_extension(cursor_.number<std::uint32_t>()); break;
      case STACK_GLOBAL: join_symbol(); break;
      case REDUCE:
      case NEWOBJ: call(pop(2)); break;
      case NEWOBJ_EX: call(pop(3)); break;
      case INST: call({read_symbol(), arena_.tuple(pop_to_mark())}); break;
      case OBJ: call_marked(); break;
      case BUILD: set_state(pop()); break;
      case PERSID: load_persistent(arena_.make(cursor_.line(kLongestName))); break;
      case BINPERSID: load_persistent(pop()); break;
      default:
        throw malformed(cursor_,
                        fmt::format("has an unknown opcode {:#04x}", static_cast<int>(opcode)));
    }
  }

  void check_protocol() {
    const int protocol = cursor_.number<std::uint8_t>();
    if (protocol > kNewestProtocol) {
      throw unsupported(cursor_.file(), fmt::format("uses pickle protocol {}", protocol),
                        fmt::format("save it with protocol {} or lower.", kNewestProtocol));
    }
  }

  // The stack

  std::size_t above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  void require(std::size_t count) const {
    if (above_mark() < count) throw malformed(cursor_, "takes a value from an empty stack");
  }

  void push(Value::Content content) { stack_.push_back(arena_.make(std::move(content))); }

  void reuse(Value* value) {
    arena_.charge(1);
    tell(Event::reused, value);
    stack_.push_back(value);
  }

  Value* top() const {
    require(1);
    return stack_.back();
  }

  Value* pop() {
    Value* value = top();
    stack_.pop_back();
    return value;
  }

  Values pop(std::size_t count) {
    require(count);
    Values values(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  void mark() {
    arena_.charge(1);
    marks_.push_back(stack_.size());
  }

  Values pop_to_mark() {
    if (marks_.empty()) throw malformed(cursor_, "closes a group that it did not open");
    Values values = pop(above_mark());
    marks_.pop_back();
    return values;
  }

  // Protocol 0 has no POP_MARK, and uses POP for that too.
  void discard() {
    if (above_mark() == 0) {
      pop_to_mark();
    } else {
      pop();
    }
  }

  // The memo

  std::uint64_t read_index() {
    const Value index{read_decimal(cursor_)};
    if (const auto count = count_of(&index)) return *count;
    throw malformed(cursor_, "has a bad memo index");
  }

  void remember(std::uint64_t index) {
    // An honest pickle remembers a node at most once, and the node has been paid for.
    if (memo_.size() >= arena_.nodes().size()) arena_.charge(1);
    memo_.put(index, top());
  }

  void recall(std::uint64_t index) {
    Value* found = memo_.find(index);
    if (found == nullptr) throw malformed(cursor_, "refers to an object that it did not store");
    reuse(found);
  }

  // Containers

  // The top of the stack as a `Container`. A record keeps one on the side, in `slot`.
  template <class Container>
  Container& top_as(Value* Value::Record::* slot) {
    Value* target = top();
    if (auto* record = target->as<Value::Record>()) {
      if (record->*slot == nullptr) record->*slot = arena_.make(Container{});
      target = record->*slot;
    }
    auto* container = target->as<Container>();
    if (container == nullptr) throw malformed(cursor_, "adds items to what cannot hold them");
    return *container;
  }

  void append(const Values& values) {
    Values& items = top_as<Value::List>(&Value::Record::items).items;
    items.insert(items.end(), values.begin(), values.end());
  }

  void assign(const Values& pairs) {
    if (pairs.size() % 2 != 0) throw malformed(cursor_, "has a key with no value");
    auto& entries = top_as<Value::Map>(&Value::Record::entries).entries;
    for (std::size_t i = 0; i < pairs.size(); i += 2) entries.emplace_back(pairs[i], pairs[i + 1]);
  }

  void make_dict() {
    const Values pairs = pop_to_mark();
    push(Value::Map{});
    assign(pairs);
  }

  // Imports and calls, none of which is made

  void tell(Event event, const Value* value) const {
    if (hooks_.watch && as<Value::Symbol>(value) != nullptr) hooks_.watch(event, symbol_of(value));
  }

  Value* make_import(std::string_view module, std::string_view name) {
    Value* symbol = arena_.make(make_symbol(module, name));
    tell(name.find('.') == std::string_view::npos ? Event::imported : Event::reached, symbol);
    return symbol;
  }

  Value* read_symbol() {
    const std::string module = cursor_.line(kLongestName);
    return make_import(module, cursor_.line(kLongestName));
  }

  void import_extension(std::uint32_t code) {
    stack_.push_back(make_import("copyreg", fmt::format("extension_{}", code)));
  }

  void join_symbol() {
    const Values parts = pop(2);
    for (const Value* part : parts) {
      if (text_of(part).empty() || text_of(part).size() > kLongestName) {
        throw malformed(cursor_, "imports something that is not a name");
      }
    }
    stack_.push_back(make_import(text_of(parts[0]), text_of(parts[1])));
  }

  // The callable, its arguments and, for NEWOBJ_EX, its keywords.
  void call(const Values& parts) {
    if (as<Value::List>(parts[1]) == nullptr) {
      throw malformed(cursor_, "has a call whose arguments are not a tuple");
    }
    tell(Event::called, parts[0]);
    // Old protocols name a class as the first argument of a helper. A tuple that was made earlier
    // may have had other uses, so it does not count.
    if (parts[1] == &arena_.nodes().back() && symbol_of(parts[0]) == "copyreg._reconstructor") {
      tell(Event::called, item(parts[1], 0));
    }
    stack_.push_back(parts.size() == 2 ? record_call(parts[0], parts[1], arena_)
                                       : arena_.make(Value::Record{parts[0], parts[1], parts[2]}));
  }

  void call_marked() {
    const Values parts = pop_to_mark();
    if (parts.empty()) throw malformed(cursor_, "makes an instance of nothing");
    call({parts.front(), arena_.tuple({parts.begin() + 1, parts.end()})});
  }

  // State given to anything else, as dill gives it to a class, is of no use without running code.
  void set_state(Value* state) {
    // Readers search the state of each object, and any number of objects may share a large one.
    constexpr std::size_t kUsualAttributes = 64;
    arena_.charge(std::max(entries_of(state).size(), kUsualAttributes) - kUsualAttributes);
    Value* target = top();
    if (auto* record = target->as<Value::Record>()) record->state = state;
    if (auto* map = target->as<Value::Map>()) map->attributes = state;
    tell(Event::changed, target);
    if (!hooks_.after_build) return;

    leave_frame();
    const std::uint64_t before = cursor_.position();
    hooks_.after_build(*target);
    if (frame_end_ && cursor_.position() != before) {
      throw malformed(cursor_, "has raw data inside a frame");
    }
  }

  void load_persistent(Value* id) {
    if (!hooks_.persistent_load) {
      throw unsupported(cursor_.file(), "is a pickle that refers to data outside of itself",
                        {"part_of_a_model",
                         "if it came out of a PyTorch file, give that file, or the whole folder "
                         "that it was unpacked to."});
    }
    reuse(hooks_.persistent_load(id));
  }

  Cursor& cursor_;
  Arena& arena_;
  const Hooks& hooks_;
  std::optional<std::uint64_t> frame_end_;
  Values stack_;
  std::vector<std::size_t> marks_;
  Memo memo_;
};

}  // namespace

Value* read(Cursor& cursor, Arena& arena, const Hooks& hooks) {
  return Machine(cursor, arena, hooks).run();
}

bool starts_with_protocol(std::string_view head) {
  return head.size() >= 2 && static_cast<Opcode>(head[0]) == Opcode::PROTO && head[1] >= 2 &&
         head[1] <= kNewestProtocol;
}

bool starts_like_old_pickle(std::string_view head) {
  using enum Opcode;
  return !head.empty() && std::ranges::count(std::array{MARK, GLOBAL, EMPTY_DICT, EMPTY_LIST},
                                             static_cast<Opcode>(head[0])) > 0;
}

}  // namespace anyweights::pickle
