// Making typed metadata, and looking into it without trusting its types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/checkpoint.h"

namespace anyweights::gguf {

Metadata::Entry typed_entry(std::string_view key, TypedValue value);

/// One number or boolean, which `dtype` can hold.
Metadata::Entry number_entry(std::string_view key, DType dtype, double value);

Metadata::Entry list_entry(std::string_view key, DType dtype, TypedValue::Items items);

/// Null if there is no such key, or its value is text.
const TypedValue* find_typed(const Metadata& metadata, std::string_view key);

/// One number or boolean of any type.
std::optional<double> find_number(const Metadata& metadata, std::string_view key);

/// The numbers or booleans of a list, or the one that a key has. None if it has anything else.
std::vector<double> find_numbers(const Metadata& metadata, std::string_view key);

/// Null unless the key has a list of texts.
const std::vector<std::string>* find_texts(const Metadata& metadata, std::string_view key);

/// One whole number from 0 to 2^32 - 1.
std::optional<std::uint64_t> find_count(const Metadata& metadata, std::string_view key);

}  // namespace anyweights::gguf
