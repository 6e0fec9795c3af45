// Making `Value` nodes, and looking into them without trusting their types.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "anyweights/files.h"
#include "anyweights/value.h"

namespace anyweights {

/// Owns the nodes of one file, at fixed addresses, and holds them to `Limits::objects`.
class Arena {
 public:
  Arena(std::string file, const Limits& limits) : file_(std::move(file)), limits_(limits) {}

  Value* make(Value::Content content);
  Value* tuple(std::vector<Value*> items);

  /// Counts work that makes no node, such as copying a shared list, against the limit.
  void charge(std::uint64_t objects);

  std::deque<Value>& nodes() { return nodes_; }
  const std::string& file() const { return file_; }
  const Limits& limits() const { return limits_; }

 private:
  std::string file_;
  Limits limits_;
  std::uint64_t spent_ = 0;
  std::deque<Value> nodes_;
};

/// Like `Value::as`, and takes null too. So do the functions below.
template <class T>
const T* as(const Value* value) {
  return value != nullptr ? value->as<T>() : nullptr;
}

Value* member(const Value* map, std::string_view key);

/// The items of a `List`, or none.
std::span<Value* const> items_of(const Value* list);

/// One item of a `List`, or null.
Value* item(const Value* list, std::size_t index);

/// The entries of a `Map`, or none.
std::span<const std::pair<Value*, Value*>> entries_of(const Value* map);

/// The text of a string, or nothing.
std::string_view text_of(const Value* value);

/// The name of a `Symbol`, or nothing.
std::string_view symbol_of(const Value* value);

/// A record of the given type, or null.
const Value::Record* record_of(const Value* value, std::string_view type);

/// An integer that is not negative.
std::optional<std::uint64_t> count_of(const Value* value);

/// A `List` of such integers.
std::optional<Shape> counts_of(const Value* list);

/// True, or an integer that is not zero.
bool is_true(const Value* value);

}  // namespace anyweights
