// From what a user types to typed metadata.

#include "jobs/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "formats/gguf/metadata.h"
#include "formats/gguf/types.h"
#include "io/remote.h"

namespace anyweights {
namespace {

constexpr std::string_view kListMark = "[]";

// The last words of the keys that GGUF's specification makes text, though they may look otherwise.
constexpr std::string_view kTextKeys =
    "name basename finetune version size_label author organization description license "
    "chat_template";

struct Type {
  DType dtype = DType::UNKNOWN;  // Which stands for text.
  bool is_list = false;

  static std::optional<Type> parse(std::string_view name) {
    const bool is_list = name.ends_with(kListMark);
    const std::string item =
        lowercase(name.substr(0, name.size() - (is_list ? kListMark.size() : 0)));
    if (item == "str" || item == "string") return Type{DType::UNKNOWN, is_list};
    const auto dtype = parse_dtype(item);
    if (!dtype || !gguf::id_of(*dtype, gguf::kValueTypes)) return std::nullopt;
    return Type{*dtype, is_list};
  }

  std::string name() const {
    const std::string item = dtype == DType::UNKNOWN ? "str" : lowercase(info(dtype).name);
    return item + std::string(is_list ? kListMark : "");
  }
};

Json json_or_nothing(const std::string& text) {
  try {
    return {Source{"the value", own_bytes(text)}, Limits{}};
  } catch (const Error&) {
    return {};
  }
}

template <class T, class Read>
std::optional<TypedValue::Items> read_all(std::span<const Json> items, const Read& read) {
  std::vector<T> values;
  for (const Json& item : items) {
    const auto value = read(item);
    if (!value) return std::nullopt;
    values.emplace_back(*value);
  }
  return values;
}

// Empty unless `dtype` can hold every item.
std::optional<TypedValue::Items> items_as(DType dtype, std::span<const Json> items) {
  if (dtype == DType::UNKNOWN) return read_all<std::string>(items, std::mem_fn(&Json::text));
  if (dtype == DType::BOOL) return read_all<std::uint64_t>(items, std::mem_fn(&Json::flag));
  if (info(dtype).kind == DTypeInfo::Kind::floating) {
    return read_all<double>(items, [&](const Json& item) {
      std::optional<double> value = item.number();
      if (value && dtype == DType::F32) value = static_cast<float>(*value);
      return value && std::isfinite(*value) ? value : std::nullopt;
    });
  }
  const unsigned spare = 64 - (8 * info(dtype).block_bytes);
  const auto within_width = [&]<class T>(T /*type*/) {
    return read_all<T>(items, [&](const Json& item) {
      const std::optional<T> value = parse_whole<T>(item.to_json());
      return value && *value << spare >> spare == *value ? value : std::nullopt;
    });
  };
  return is_signed_integer(dtype) ? within_width(std::int64_t{}) : within_width(std::uint64_t{});
}

// As llama.cpp has them: a count is u32, and a list of integers i32.
Type type_for_new(const Setting& setting, const Json& json) {
  const std::string_view key = setting.key;
  if (setting.is_text || has_word(kTextKeys, key.substr(key.rfind('.') + 1))) return {};
  const bool is_list = json.is_list();
  const std::vector<Json> items = is_list ? json.items() : std::vector{json};
  if (is_list && items_as(DType::UNKNOWN, items)) return {DType::UNKNOWN, true};
  using enum DType;
  for (const DType dtype : {BOOL, is_list ? I32 : U32, I32, I64, U64, F32, F64}) {
    if (items_as(dtype, items)) return {dtype, is_list};
  }
  return {};
}

Type type_for(const Setting& setting, const Json& json, const Metadata::Entry* old) {
  if (!setting.type.empty()) {
    if (const auto type = Type::parse(setting.type)) return *type;
    throw misuse(quote(setting.type) + " is not a type of GGUF's metadata",
                 "try str, bool, u32, i32, u64, f32, or a list such as str[].");
  }
  if (old == nullptr) return type_for_new(setting, json);
  return old->typed ? Type{old->typed->dtype, old->typed->is_list} : Type{};
}

}  // namespace

Setting Setting::parse(std::string_view rule) {
  const std::size_t equals = rule.find('=');
  if (equals == std::string_view::npos) {
    throw misuse("the setting " + quote(rule) + " has no '='", "write it as KEY=VALUE.");
  }
  Setting setting{std::string(rule.substr(0, equals)), std::string(rule.substr(equals + 1))};
  const std::size_t colon = setting.key.rfind(':');
  if (colon != std::string::npos && Type::parse(setting.key.substr(colon + 1))) {
    setting.type = setting.key.substr(colon + 1);
    setting.key.resize(colon);
  }
  return setting;
}

Setting Setting::with_file(const Limits& limits) const {
  return {key, to_plain_utf8(read_text(open_given(value), limits)), type, true};
}

Metadata::Entry typed_entry_for(const Setting& setting, const Metadata::Entry* old) {
  const Json json = json_or_nothing(setting.value);
  const Type type = type_for(setting, json, old);
  if (type.dtype == DType::UNKNOWN && !type.is_list) return {setting.key, setting.value};
  auto items = items_as(type.dtype, type.is_list ? json.items() : std::vector{json});
  if (!items || type.is_list != json.is_list()) {
    throw misuse(
        fmt::format("{} is {}, which {} is not", quote(setting.key), type.name(),
                    quote(setting.value)),
        R"(give JSON, such as 4096, true or ["a", "b"]; or change the type, as in KEY:u64=VALUE.)");
  }
  return gguf::typed_entry(setting.key, {type.dtype, type.is_list, std::move(*items)});
}

}  // namespace anyweights
