#include "formats/gguf/metadata.h"

#include <algorithm>
#include <cmath>

#include "anyweights/json_writer.h"
#include "core/numbers.h"
#include "formats/gguf/types.h"

namespace anyweights::gguf {

Metadata::Entry typed_entry(std::string_view key, TypedValue value) {
  std::string text = JsonWriter(JsonWriter::Style::compact).typed(value).take();
  return {std::string(key), std::move(text), std::make_shared<TypedValue>(std::move(value))};
}

Metadata::Entry number_entry(std::string_view key, DType dtype, double value) {
  if (info(dtype).kind == DTypeInfo::Kind::floating) {
    const double stored = dtype == DType::F32 ? static_cast<float>(value) : value;
    return typed_entry(key, {dtype, false, std::vector{stored}});
  }
  if (is_signed_integer(dtype)) {
    return typed_entry(key, {dtype, false, std::vector{static_cast<std::int64_t>(value)}});
  }
  return typed_entry(key, {dtype, false, std::vector{static_cast<std::uint64_t>(value)}});
}

Metadata::Entry list_entry(std::string_view key, DType dtype, TypedValue::Items items) {
  return typed_entry(key, {dtype, true, std::move(items)});
}

const TypedValue* find_typed(const Metadata& metadata, std::string_view key) {
  const auto entry = std::ranges::find(metadata.entries, key, &Metadata::Entry::key);
  return entry == metadata.entries.end() ? nullptr : entry->typed.get();
}

std::optional<double> find_number(const Metadata& metadata, std::string_view key) {
  const TypedValue* value = find_typed(metadata, key);
  if (value == nullptr || value->is_list) return std::nullopt;
  const auto first = []<class T>(const std::vector<T>& items) -> std::optional<double> {
    if constexpr (std::is_arithmetic_v<T>) {
      if (!items.empty()) return static_cast<double>(items.front());
    }
    return std::nullopt;
  };
  return std::visit(first, value->items);
}

std::vector<double> find_numbers(const Metadata& metadata, std::string_view key) {
  const auto all = []<class T>(const std::vector<T>& items) -> std::vector<double> {
    if constexpr (std::is_arithmetic_v<T>) return {items.begin(), items.end()};
    return {};
  };
  const TypedValue* value = find_typed(metadata, key);
  return value != nullptr ? std::visit(all, value->items) : std::vector<double>();
}

const std::vector<std::string>* find_texts(const Metadata& metadata, std::string_view key) {
  const TypedValue* value = find_typed(metadata, key);
  return value != nullptr ? std::get_if<std::vector<std::string>>(&value->items) : nullptr;
}

std::optional<std::uint64_t> find_count(const Metadata& metadata, std::string_view key) {
  const double value = find_number(metadata, key).value_or(-1);
  if (!(value >= 0 && value < 0x1p32) || value != std::floor(value)) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

}  // namespace anyweights::gguf
