// New metadata in a GGUF file: from what a user types to typed entries, and to a new header.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/names.h"
#include "core/numbers.h"
#include "core/text.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/metadata.h"
#include "formats/gguf/types.h"
#include "io/cursor.h"

namespace anyweights::gguf {
namespace {

constexpr std::string_view kListMark = "[]";

// The last words of the keys that GGUF's specification makes text, though they may look otherwise.
constexpr std::string_view kTextKeys =
    "name basename finetune version size_label author organization description license "
    "chat_template";

struct SettingType {
  DType dtype = DType::UNKNOWN;  // Which stands for text.
  bool is_list = false;

  static std::optional<SettingType> parse(std::string_view name) {
    const bool is_list = name.ends_with(kListMark);
    const std::string item =
        lowercase(name.substr(0, name.size() - (is_list ? kListMark.size() : 0)));
    if (item == "str" || item == "string") return SettingType{DType::UNKNOWN, is_list};
    const auto dtype = parse_dtype(item);
    if (!dtype || !id_of(*dtype, kValueTypes)) return std::nullopt;
    return SettingType{*dtype, is_list};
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
SettingType type_for_new(const Setting& setting, const Json& json) {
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

SettingType type_for(const Setting& setting, const Json& json, const Metadata::Entry* old) {
  if (!setting.type.empty()) {
    if (const auto type = SettingType::parse(setting.type)) return *type;
    throw misuse(quote(setting.type) + " is not a type of GGUF's metadata",
                 "try str, bool, u32, i32, u64, f32, or a list such as str[].");
  }
  if (old == nullptr) return type_for_new(setting, json);
  return old->typed ? SettingType{old->typed->dtype, old->typed->is_list} : SettingType{};
}

Metadata::Entry typed_entry_for(const Setting& setting, const Metadata::Entry* old) {
  const Json json = json_or_nothing(setting.value);
  const SettingType type = type_for(setting, json, old);
  if (type.dtype == DType::UNKNOWN && !type.is_list) return {setting.key, setting.value};
  auto items = items_as(type.dtype, type.is_list ? json.items() : std::vector{json});
  if (!items || type.is_list != json.is_list()) {
    throw misuse(
        fmt::format("{} is {}, which {} is not", quote(setting.key), type.name(),
                    quote(setting.value)),
        R"(give JSON, such as 4096, true or ["a", "b"]; or change the type, as in KEY:u64=VALUE.)");
  }
  return typed_entry(setting.key, {type.dtype, type.is_list, std::move(*items)});
}

// The table of tensors is copied, so that their order, offsets and types need not be ours.
EditHooks::Header edited_header(const Source& source, const Checkpoint& stored,
                                const Metadata& metadata) {
  constexpr std::uint64_t kPreambleBytes = 16;  // The magic, the version and the count of tensors.
  constexpr std::uint64_t kTypeAndOffsetBytes = 12;
  const std::string old_entries = encode_metadata(stored.metadata);
  const bool is_big_endian = read_string(*source.bytes, kMagic.size(), 1).front() == 0;
  if (read_string(*source.bytes, kPreambleBytes, old_entries.size()) != old_entries ||
      is_big_endian) {
    throw unsupported(source.name, "is big-endian, or has metadata that would not be kept exactly",
                      "`anyweights convert` it to a new .gguf file, and edit that.");
  }
  Cursor cursor(source, "its header");
  const std::uint64_t table = kPreambleBytes + old_entries.size();
  cursor.seek(table);
  for (std::size_t i = 0; i < stored.tensors.size(); ++i) {
    cursor.skip(cursor.number<std::uint64_t>());
    cursor.skip((cursor.number<std::uint32_t>() * sizeof(std::uint64_t)) + kTypeAndOffsetBytes);
  }
  const std::uint64_t end = cursor.position();
  const std::uint64_t alignment = find_count(metadata, kAlignmentKey).value_or(kUsualAlignment);
  EditHooks::Header header{read_string(*source.bytes, 0, kPreambleBytes) +
                               encode_metadata(metadata) +
                               read_string(*source.bytes, table, end - table),
                           end + (-end % alignment)};
  if (header.replaces > source.bytes->size()) return {header.bytes, source.bytes->size()};
  header.bytes.append(-header.bytes.size() % alignment, '\0');
  return header;
}

void check_key(const std::string& key) {
  if (key.empty()) throw misuse("GGUF cannot hold metadata with an empty key");
  if (key == kAlignmentKey || key == kSplitNumberKey || key == kSplitCountKey ||
      key == kSplitTensorsKey) {
    throw misuse(quote(key) + " says where the tensors lie, so it cannot be edited");
  }
}

Checkpoint read_first_part(const Source& source, const OpenOptions& options) {
  Checkpoint stored = read_one(source, options);
  if (find_count(stored.metadata, kSplitNumberKey).value_or(0) == 0) return stored;
  throw misuse(printable(source.name) + " is a later part of a split model",
               "the metadata lies in the first part; edit that.");
}

}  // namespace

EditHooks edit_hooks() { return {read_first_part, check_key, typed_entry_for, edited_header}; }

}  // namespace anyweights::gguf

namespace anyweights {

Setting Setting::parse(std::string_view rule) {
  const std::size_t equals = rule.find('=');
  if (equals == std::string_view::npos) {
    throw misuse("the setting " + quote(rule) + " has no '='", "write it as KEY=VALUE.");
  }
  Setting setting{std::string(rule.substr(0, equals)), std::string(rule.substr(equals + 1))};
  const std::size_t colon = setting.key.rfind(':');
  if (colon != std::string::npos && gguf::SettingType::parse(setting.key.substr(colon + 1))) {
    setting.type = setting.key.substr(colon + 1);
    setting.key.resize(colon);
  }
  return setting;
}

}  // namespace anyweights
