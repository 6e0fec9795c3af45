// A model's metadata, and the typed values in it.

#include <algorithm>
#include <utility>
#include <variant>

#include "anyweights/suggest.h"
#include "anyweights/text.h"
#include "handles.h"

namespace anyweights::c {
namespace {

// `anyweights_value` is never defined. A pointer to one is a pointer to a `TypedValue` of the
// model.
const anyweights_value* handle_of(const TypedValue* value) {
  return reinterpret_cast<const anyweights_value*>(value);
}

const TypedValue* value_of(const anyweights_value* handle) {
  return reinterpret_cast<const TypedValue*>(handle);
}

anyweights_metadata_entry entry_to_c(const Metadata::Entry& entry) {
  return {to_c(entry.key), to_c(entry.text), handle_of(entry.typed.get())};
}

template <class Item>
bool holds(const anyweights_value* handle) {
  return handle != nullptr && std::holds_alternative<std::vector<Item>>(value_of(handle)->items);
}

template <class Item>
const Item& item_of(const anyweights_value* handle, std::size_t index, const char* sort) {
  const TypedValue& value = required(value_of(handle), "value");
  if (const auto* items = std::get_if<std::vector<Item>>(&value.items))
    return item_at(*items, index, "item");
  throw misuse(
      "the value holds " + std::string(anyweights_value_type(handle).data) + ", and not " + sort,
      {"wrong_type", ""});
}

template <class Integer>
Integer integer_of(const anyweights_value* handle, std::size_t index) {
  const auto fitted = [](auto number) {
    if (std::in_range<Integer>(number)) return static_cast<Integer>(number);
    throw misuse(
        "the value " + std::to_string(number) + " does not fit the type that was asked for",
        {"out_of_range", ""});
  };
  return holds<std::int64_t>(handle) ? fitted(item_of<std::int64_t>(handle, index, "integers"))
                                     : fitted(item_of<std::uint64_t>(handle, index, "integers"));
}

}  // namespace
}  // namespace anyweights::c

using namespace anyweights;
using namespace anyweights::c;

size_t anyweights_model_metadata_count(const anyweights_model* model) {
  return model != nullptr ? model->checkpoint.metadata.entries.size() : 0;
}

anyweights_error* anyweights_model_metadata(const anyweights_model* model, size_t index,
                                            anyweights_metadata_entry* entry) {
  return guarded([&] {
    anyweights_metadata_entry& result = output(entry, "entry");
    result =
        entry_to_c(item_at(required(model, "model").checkpoint.metadata.entries, index, "key"));
  });
}

anyweights_error* anyweights_model_find_metadata(const anyweights_model* model,
                                                 anyweights_string key,
                                                 anyweights_metadata_entry* entry) {
  return guarded([&] {
    anyweights_metadata_entry& result = output(entry, "entry");
    const auto& entries = required(model, "model").checkpoint.metadata.entries;
    const std::string_view wanted = text_from(key, "key");
    const auto found = std::ranges::find(entries, wanted, &Metadata::Entry::key);
    if (found == entries.end()) {
      throw misuse("the metadata has no key " + quote(wanted),
                   {"no_such_key", did_you_mean(wanted, entries, {}, &Metadata::Entry::key)});
    }
    result = entry_to_c(*found);
  });
}

anyweights_error* anyweights_model_set_metadata(anyweights_model* model, anyweights_string key,
                                                anyweights_string text) {
  return guarded([&] {
    required(model, "model")
        .checkpoint.metadata.set(text_from(key, "key"), std::string(text_from(text, "text")));
  });
}

anyweights_string anyweights_value_type(const anyweights_value* value) {
  if (holds<std::string>(value)) return anyweights_string_of("TEXT");
  if (holds<TypedValue>(value)) return anyweights_string_of("LIST");
  return value != nullptr ? to_c(value_of(value)->dtype) : kNoText;
}

bool anyweights_value_is_list(const anyweights_value* value) {
  return value != nullptr && value_of(value)->is_list;
}

size_t anyweights_value_count(const anyweights_value* value) {
  if (value == nullptr) return 0;
  return std::visit([](const auto& items) { return items.size(); }, value_of(value)->items);
}

anyweights_error* anyweights_value_int64(const anyweights_value* value, size_t index,
                                         int64_t* item) {
  return guarded([&] {
    std::int64_t& result = output(item, "item");
    result = integer_of<std::int64_t>(value, index);
  });
}

anyweights_error* anyweights_value_uint64(const anyweights_value* value, size_t index,
                                          uint64_t* item) {
  return guarded([&] {
    std::uint64_t& result = output(item, "item");
    result = integer_of<std::uint64_t>(value, index);
  });
}

anyweights_error* anyweights_value_double(const anyweights_value* value, size_t index,
                                          double* item) {
  return guarded([&] {
    double& result = output(item, "item");
    result = item_of<double>(value, index, "floats");
  });
}

anyweights_error* anyweights_value_text(const anyweights_value* value, size_t index,
                                        anyweights_string* item) {
  return guarded([&] {
    anyweights_string& result = output(item, "item");
    result = to_c(item_of<std::string>(value, index, "text"));
  });
}

anyweights_error* anyweights_value_list(const anyweights_value* value, size_t index,
                                        const anyweights_value** item) {
  return guarded([&] {
    const anyweights_value*& result = output(item, "item");
    result = handle_of(&item_of<TypedValue>(value, index, "lists"));
  });
}
