#include "codecs/json.h"

#include <fmt/core.h>
#include <simdjson.h>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights {
namespace {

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

std::string to_plain_utf8(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) return text.substr(3);
  if (text.starts_with("\xFF\xFE")) return from_utf16(std::string_view(text).substr(2), false);
  if (text.starts_with("\xFE\xFF")) return from_utf16(std::string_view(text).substr(2), true);
  return text;
}

// simdjson has bounded the depth.
Value* to_value(simdjson::dom::element element, Arena& arena) {
  using Type = simdjson::dom::element_type;
  switch (element.type()) {
    case Type::OBJECT: {
      Value::Map map;
      for (const auto field : simdjson::dom::object(element)) {
        map.entries.emplace_back(arena.make(std::string(field.key)), to_value(field.value, arena));
      }
      return arena.make(std::move(map));
    }
    case Type::ARRAY: {
      Value::List list;
      for (const auto entry : simdjson::dom::array(element)) {
        list.items.push_back(to_value(entry, arena));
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

bool looks_like_json_object(std::string_view head) {
  const std::string text = to_plain_utf8(std::string(head));
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string::npos && text[first] == '{';
}

Value* read_json(const Source& source, Arena& arena) {
  const std::uint64_t size = source.bytes->size();
  if (size > arena.limits().header_bytes) {
    throw over_limit(source.name, "it is " + human_bytes(size) + " of JSON", arena.limits(),
                     &Limits::header_bytes);
  }
  const std::string text = to_plain_utf8(read_string(*source.bytes, 0, size));
  simdjson::dom::parser parser;
  simdjson::dom::element root;
  if (const auto error = parser.parse(text).get(root)) {
    throw damaged(
        source.name, fmt::format("it is not valid JSON ({})", simdjson::error_message(error)),
        "if it was edited, `python3 -m json.tool` shows the place; if not, fetch it again.");
  }
  return to_value(root, arena);
}

}  // namespace anyweights
