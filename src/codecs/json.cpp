#include "codecs/json.h"

#include <fmt/core.h>
#include <simdjson.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"

namespace anyweights {
namespace {

using Element = simdjson::dom::element;

// The header keeps an element as plain words, so that only this file has to compile simdjson.
Element element_at(const std::array<std::uint64_t, 2>& place) {
  return std::bit_cast<Element>(place);
}

template <class T>
std::optional<T> scalar_at(const std::array<std::uint64_t, 2>& place) {
  T value{};
  return element_at(place).get(value) == simdjson::SUCCESS ? std::optional(value) : std::nullopt;
}

std::string from_utf16(std::string_view text, bool big_endian) {
  const auto unit = [&](std::size_t at) {
    const auto high = static_cast<unsigned char>(text[at + (big_endian ? 0 : 1)]);
    const auto low = static_cast<unsigned char>(text[at + (big_endian ? 1 : 0)]);
    return static_cast<char32_t>(high << 8 | low);
  };
  std::string out;
  for (std::size_t at = 0; at + 1 < text.size(); at += 2) {
    char32_t code_point = unit(at);
    if (code_point >> 10 == 0x36 && at + 3 < text.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(out, code_point);
  }
  return out;
}

std::string without_python_numbers(std::string_view text) {
  std::string out;
  bool in_string = false;
  while (!text.empty()) {
    std::size_t size = in_string && text[0] == '\\' ? std::min<std::size_t>(2, text.size()) : 1;
    std::string_view next = text.substr(0, size);
    if (text[0] == '"') in_string = !in_string;
    for (const auto& [word, stand_in] :
         {std::pair<std::string_view, std::string_view>("NaN", "null"),
          {"Infinity", "1.7976931348623157e308"}}) {
      if (in_string || !text.starts_with(word)) continue;
      size = word.size();
      next = stand_in;
    }
    out += next;
    text.remove_prefix(size);
  }
  return out;
}

// simdjson has bounded the depth.
Value* value_of(Element element, Arena& arena) {
  using Type = simdjson::dom::element_type;
  switch (element.type()) {
    case Type::OBJECT: {
      Value::Map map;
      for (const auto field : simdjson::dom::object(element)) {
        map.entries.emplace_back(arena.make(std::string(field.key)), value_of(field.value, arena));
      }
      return arena.make(std::move(map));
    }
    case Type::ARRAY: {
      Value::List list;
      for (const auto entry : simdjson::dom::array(element)) {
        list.items.push_back(value_of(entry, arena));
      }
      return arena.make(std::move(list));
    }
    case Type::STRING: return arena.make(std::string(std::string_view(element)));
    case Type::INT64: return arena.make(static_cast<std::int64_t>(element));
    case Type::UINT64:
    case Type::DOUBLE: return arena.make(static_cast<double>(element));
    case Type::BOOL: return arena.make(static_cast<bool>(element));
    default: return arena.make(Value::None{});
  }
}

}  // namespace

std::string to_plain_utf8(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) return text.substr(3);
  if (text.starts_with("\xFF\xFE")) return from_utf16(std::string_view(text).substr(2), false);
  if (text.starts_with("\xFE\xFF")) return from_utf16(std::string_view(text).substr(2), true);
  return text;
}

bool looks_like_json_object(std::string_view head) {
  const std::string text = to_plain_utf8(std::string(head));
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string::npos && text[first] == '{';
}

// Outside of a string, each of these marks stands before an object.
void check_json_object_limit(std::string_view file, std::string_view text, const Limits& limits) {
  const auto is_mark = [](char next) { return next == ',' || next == ':' || next == '['; };
  if (text.size() <= limits.objects ||
      std::cmp_less_equal(std::ranges::count_if(text, is_mark), limits.objects))
    return;
  std::uint64_t objects = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (next == '\\') ++at;
    if (next == '"') in_string = !in_string;
    if (!in_string && is_mark(next)) ++objects;
  }
  if (objects <= limits.objects) return;
  throw over_limit(file, "its JSON has " + counted(objects, "object"), limits, &Limits::objects);
}

Json::Json(const Source& source, const Limits& limits) {
  const std::string text = to_plain_utf8(read_text(source, limits));
  check_json_object_limit(source.name, text, limits);
  const auto document = std::make_shared<simdjson::dom::document>();
  simdjson::dom::parser parser;
  Element root;
  if (parser.parse_into_document(*document, text).get(root) != simdjson::SUCCESS) {
    const std::string mended = without_python_numbers(text);
    if (const auto error = parser.parse_into_document(*document, mended).get(root)) {
      throw damaged(
          source.name, fmt::format("it is not valid JSON ({})", simdjson::error_message(error)),
          "if it was edited, `python3 -m json.tool` shows the place; if not, fetch it again.");
    }
  }
  *this = {document, std::bit_cast<Place>(root)};
}

Json Json::parse(std::string_view text) {
  return {Source{"JSON text", own_bytes(std::string(text))}, Limits{}};
}

Json::operator bool() const { return exists() && !element_at(place_).is_null(); }
bool Json::is_list() const { return exists() && element_at(place_).is_array(); }
bool Json::is_object() const { return exists() && element_at(place_).is_object(); }

Json Json::operator[](std::string_view key) const {
  Json found;
  if (!is_object()) return found;
  for (const auto field : simdjson::dom::object(element_at(place_))) {
    if (field.key == key) found = {document_, std::bit_cast<Place>(field.value)};
  }
  return found;
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  if (!is_list()) return items;
  const simdjson::dom::array list(element_at(place_));
  items.reserve(list.size());
  for (const Element item : list) items.push_back({document_, std::bit_cast<Place>(item)});
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> members;
  if (!is_object()) return members;
  const simdjson::dom::object object(element_at(place_));
  members.reserve(object.size());
  for (const auto field : object) {
    members.emplace_back(field.key, Json(document_, std::bit_cast<Place>(field.value)));
  }
  return members;
}

std::optional<std::string_view> Json::text() const {
  return exists() ? scalar_at<std::string_view>(place_) : std::nullopt;
}

std::optional<double> Json::number() const {
  return exists() ? scalar_at<double>(place_) : std::nullopt;
}

std::optional<bool> Json::flag() const { return exists() ? scalar_at<bool>(place_) : std::nullopt; }

std::optional<std::uint64_t> Json::count() const {
  const double value = number().value_or(-1);
  if (value < 0 || value > 0x1p53 || value != std::floor(value)) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

std::string Json::to_json() const {
  return exists() ? simdjson::minify(element_at(place_)) : "null";
}

Value* Json::to_value(Arena& arena) const {
  return exists() ? value_of(element_at(place_), arena) : nullptr;
}

Value* read_json(const Source& source, Arena& arena) {
  return Json(source, arena.limits()).to_value(arena);
}

}  // namespace anyweights
