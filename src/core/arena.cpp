#include "core/arena.h"

#include "core/errors.h"

namespace anyweights {

std::string_view Value::Record::type() const { return symbol_of(callable); }

Value* Value::find(std::string_view key) const {
  for (const auto& [name, value] : entries_of(this)) {
    if (const auto* text = name->as<std::string>(); text != nullptr && *text == key) return value;
  }
  return nullptr;
}

Value* Arena::make(Value::Content content) {
  charge(1);
  return &nodes_.emplace_back(Value{std::move(content)});
}

Value* Arena::tuple(std::vector<Value*> items) {
  return make(Value::List{Value::List::Kind::tuple, std::move(items)});
}

void Arena::charge(std::uint64_t objects) {
  if (objects > limits_.objects - spent_) {
    throw over_limit(file_, "it unfolds into too many objects", limits_, &Limits::objects);
  }
  spent_ += objects;
}

Value* member(const Value* map, std::string_view key) {
  return map != nullptr ? map->find(key) : nullptr;
}

std::span<Value* const> items_of(const Value* list) {
  if (const auto* found = as<Value::List>(list)) return found->items;
  return {};
}

Value* item(const Value* list, std::size_t index) {
  const auto items = items_of(list);
  return index < items.size() ? items[index] : nullptr;
}

std::span<const std::pair<Value*, Value*>> entries_of(const Value* map) {
  if (const auto* found = as<Value::Map>(map)) return found->entries;
  return {};
}

std::string_view text_of(const Value* value) {
  if (const auto* text = as<std::string>(value)) return *text;
  return {};
}

std::string_view symbol_of(const Value* value) {
  if (const auto* symbol = as<Value::Symbol>(value)) return symbol->name;
  return {};
}

const Value::Record* record_of(const Value* value, std::string_view type) {
  const auto* record = as<Value::Record>(value);
  return record != nullptr && record->type() == type ? record : nullptr;
}

std::optional<std::uint64_t> count_of(const Value* value) {
  const auto* number = as<std::int64_t>(value);
  if (number == nullptr || *number < 0) return std::nullopt;
  return *number;
}

std::optional<Shape> counts_of(const Value* list) {
  if (as<Value::List>(list) == nullptr) return std::nullopt;
  Shape counts;
  for (const Value* entry : items_of(list)) {
    const auto count = count_of(entry);
    if (!count) return std::nullopt;
    counts.push_back(*count);
  }
  return counts;
}

bool is_true(const Value* value) {
  if (const auto* flag = as<bool>(value)) return *flag;
  const auto* number = as<std::int64_t>(value);
  return number != nullptr && *number != 0;
}

}  // namespace anyweights
