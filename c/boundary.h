// What crosses between C and C++: arguments on the way in; errors, notes and strings on the way
// out.
#pragma once

#include <cstddef>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/bytes.h"
#include "anyweights/c.h"
#include "anyweights/error_messages.h"

struct anyweights_notes {
  std::vector<anyweights::Note> all;

  /// Names the options in its text as a C caller sets them.
  void add(const anyweights::Note& note);
  void append(const anyweights::Notes& notes);
};

namespace anyweights::c {

/// Ends work at the caller's wish. It is no `Error`, which a reader might take for damage.
struct Cancelled : std::exception {};

/// The exception that is being handled, as a value. Never throws, and is never null.
anyweights_error* current_error();

/// The body of each function that can fail.
template <class Work>
anyweights_error* guarded(const Work& work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

Error null_argument(std::string_view name);

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw null_argument(name);
  return *pointer;
}

/// Also clears it, so a function takes its outputs before all else that may throw.
template <class T>
T& output(T* pointer, std::string_view name) {
  return required(pointer, name) = {};
}

template <class T>
std::span<T> array_from(T* first, std::size_t count, std::string_view name) {
  if (first == nullptr && count > 0) throw null_argument(name);
  return {first, count};
}

inline std::string text_from(const char* text, std::string_view name) {
  return &required(text, name);
}

inline std::string_view text_from(anyweights_string text, std::string_view name) {
  return {array_from(text.data, text.size, name).data(), text.size};
}

/// Throws unless `index` is below `count`. `noun` is what is counted.
void require_index(std::size_t index, std::size_t count, std::string_view noun);

template <class Item>
const Item& item_at(const std::vector<Item>& items, std::size_t index, std::string_view noun) {
  require_index(index, items.size(), noun);
  return items[index];
}

/// Bytes over the caller's memory. `release` is called once, when they are gone or if this throws.
BytesPtr lent_bytes(const void* data, std::size_t size, anyweights_release release, void* context);

inline constexpr anyweights_string kNoText = {"", 0};

inline anyweights_string to_c(const std::string& text) { return {text.c_str(), text.size()}; }
anyweights_string to_c(std::string&&) = delete;

}  // namespace anyweights::c
