#include "codecs/json.h"

#include <fmt/core.h>
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "anyweights/json_writer.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/numbers.h"
#include "core/text.h"

namespace anyweights {
namespace {

using Node = rapidjson::Value;

// The strings of the tree lie in the text.
struct Document {
  std::string text;
  rapidjson::Document tree;
};

// Nothing is null.
const Node& node_of(const std::shared_ptr<const void>& node) {
  static const Node nothing;
  return node ? *static_cast<const Node*>(node.get()) : nothing;
}

std::string_view text_of(const Node& node) { return {node.GetString(), node.GetStringLength()}; }

// Passes a parser's events on to a tree. It bounds the depth, and rounds numbers as Python does.
// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
class TreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TreeBuilder> {
 public:
  using Size = rapidjson::SizeType;

  TreeBuilder(rapidjson::Document& tree, std::string_view& fault) : tree_(tree), fault_(fault) {}

  bool Null() { return tree_.Null(); }
  bool Bool(bool value) { return tree_.Bool(value); }
  bool StartObject() { return descend() && tree_.StartObject(); }
  bool EndObject(Size size) { return depth_-- > 0 && tree_.EndObject(size); }
  bool StartArray() { return descend() && tree_.StartArray(); }
  bool EndArray(Size size) { return depth_-- > 0 && tree_.EndArray(size); }

  bool String(const char* text, Size size, bool copy) {
    return is_utf8({text, size}) ? tree_.String(text, size, copy)
                                 : refuse("text that is not UTF-8");
  }

  bool RawNumber(const char* start, Size size, bool /*copy*/) {
    constexpr double kLargest = std::numeric_limits<double>::max();
    const std::string_view text(start, size);
    if (const auto whole = parse_whole<std::int64_t>(text)) return tree_.Int64(*whole);
    if (const auto whole = parse_whole<std::uint64_t>(text)) return tree_.Uint64(*whole);
    const auto real = parse_whole<double>(text);
    if (!real) return refuse("a number that no float holds");
    return std::isnan(*real) ? tree_.Null() : tree_.Double(std::clamp(*real, -kLargest, kLargest));
  }

 private:
  bool descend() {
    constexpr int kDeepest = 1024;
    return ++depth_ <= kDeepest || refuse("too deeply nested");
  }

  bool refuse(std::string_view fault) {
    fault_ = fault;
    return false;
  }

  rapidjson::Document& tree_;
  std::string_view& fault_;
  int depth_ = 0;
};
// NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

// Returns what is wrong with the text, or nothing.
std::string parse_in_place(Document& document) {
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::InsituStringStream stream(document.text.data());
  rapidjson::Reader reader;
  std::string_view fault;
  auto parse = [&](rapidjson::Document& tree) {
    TreeBuilder builder(tree, fault);
    return !reader.Parse<kFlags>(stream, builder).IsError();
  };
  document.tree.Populate(parse);
  if (!reader.HasParseError()) return stream.Tell() == document.text.size() ? "" : "a zero byte";
  if (fault.empty()) fault = GetParseError_En(reader.GetParseErrorCode());
  fault.remove_suffix(fault.ends_with('.') ? 1 : 0);
  return fmt::format("{}, at byte {}", lowercase(fault), reader.GetErrorOffset());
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

Value* value_of(const Node& node, Arena& arena) {
  if (node.IsObject()) {
    Value::Map map;
    for (const auto& field : node.GetObject()) {
      map.entries.emplace_back(arena.make(std::string(text_of(field.name))),
                               value_of(field.value, arena));
    }
    return arena.make(std::move(map));
  }
  if (node.IsArray()) {
    Value::List list;
    for (const Node& item : node.GetArray()) list.items.push_back(value_of(item, arena));
    return arena.make(std::move(list));
  }
  if (node.IsString()) return arena.make(std::string(text_of(node)));
  if (node.IsInt64()) return arena.make(node.GetInt64());
  if (node.IsNumber()) return arena.make(node.GetDouble());
  return node.IsBool() ? arena.make(node.GetBool()) : arena.make(Value::None{});
}

JsonWriter& write_node(const Node& node, JsonWriter& json) {
  if (node.IsObject()) {
    json.begin_object();
    for (const auto& field : node.GetObject())
      write_node(field.value, json.key(text_of(field.name)));
    return json.end_object();
  }
  if (node.IsArray()) {
    json.begin_array();
    for (const Node& item : node.GetArray()) write_node(item, json);
    return json.end_array();
  }
  if (node.IsString()) return json.text(text_of(node));
  if (node.IsUint64()) return json.integer(node.GetUint64());
  if (node.IsInt64()) return json.plain(std::to_string(node.GetInt64()));
  if (node.IsNumber()) return json.plain(real_text(node.GetDouble()));
  return node.IsBool() ? json.boolean(node.GetBool()) : json.null();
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
  const auto document = std::make_shared<Document>();
  document->text = to_plain_utf8(read_text(source, limits));
  check_json_object_limit(source.name, document->text, limits);
  if (const std::string fault = parse_in_place(*document); !fault.empty()) {
    throw damaged(
        source.name, fmt::format("it is not valid JSON ({})", fault),
        "if it was edited, `python3 -m json.tool` shows the place; if not, fetch it again.");
  }
  node_ = std::shared_ptr<const Node>(document, &document->tree);
}

Json Json::parse(std::string_view text) {
  return {Source{"JSON text", own_bytes(std::string(text))}, Limits{}};
}

Json::operator bool() const { return !node_of(node_).IsNull(); }
bool Json::is_list() const { return node_of(node_).IsArray(); }
bool Json::is_object() const { return node_of(node_).IsObject(); }

Json Json::operator[](std::string_view key) const {
  Json found;
  if (!is_object()) return found;
  for (const auto& field : node_of(node_).GetObject()) {
    if (text_of(field.name) == key) found = below(&field.value);
  }
  return found;
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  if (!is_list()) return items;
  items.reserve(node_of(node_).Size());
  for (const Node& item : node_of(node_).GetArray()) items.push_back(below(&item));
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> members;
  if (!is_object()) return members;
  members.reserve(node_of(node_).MemberCount());
  for (const auto& field : node_of(node_).GetObject()) {
    members.emplace_back(text_of(field.name), below(&field.value));
  }
  return members;
}

std::optional<std::string_view> Json::text() const {
  const Node& node = node_of(node_);
  return node.IsString() ? std::optional(text_of(node)) : std::nullopt;
}

std::optional<double> Json::number() const {
  const Node& node = node_of(node_);
  return node.IsNumber() ? std::optional(node.GetDouble()) : std::nullopt;
}

std::optional<bool> Json::flag() const {
  const Node& node = node_of(node_);
  return node.IsBool() ? std::optional(node.GetBool()) : std::nullopt;
}

std::optional<std::uint64_t> Json::count() const {
  const double value = number().value_or(-1);
  if (value < 0 || value > 0x1p53 || value != std::floor(value)) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

std::string Json::to_json() const {
  JsonWriter json(JsonWriter::Style::compact);
  return write_node(node_of(node_), json).take();
}

Value* Json::to_value(Arena& arena) const {
  return exists() ? value_of(node_of(node_), arena) : nullptr;
}

Value* read_json(const Source& source, Arena& arena) {
  return Json(source, arena.limits()).to_value(arena);
}

}  // namespace anyweights
