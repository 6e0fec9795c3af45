#include "codecs/json.h"

#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <variant>

#include "anyweights/json_writer.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/numbers.h"
#include "core/text.h"
#include "io/paths.h"

namespace anyweights {
namespace {

// A list or an object is followed by all that it holds, each key before its value. RapidJSON has a
// tree of its own, but that of release 1.1.0 does not compile with Clang 19 or GCC 14.
struct Nested {
  bool is_object = false;
  std::size_t nodes = 0;
};
using Node = std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double,
                          std::string_view, Nested>;

// The strings of the nodes lie in the text.
struct Document {
  std::string text;
  std::vector<Node> nodes;
};

// Null unless `node` holds a `T`.
template <class T>
const T* held_by(const void* node) {
  return std::get_if<T>(static_cast<const Node*>(node));
}

template <class T>
std::optional<T> scalar_of(const void* node) {
  const T* value = held_by<T>(node);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

const Node* first_in(const void* node) { return static_cast<const Node*>(node) + 1; }

const Node* after(const void* node) {
  return first_in(node) + scalar_of<Nested>(node).value_or(Nested()).nodes;
}

// Takes a parser's events. It bounds the depth, and rounds numbers as Python does.
// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
class NodeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, NodeBuilder> {
 public:
  using Size = rapidjson::SizeType;

  explicit NodeBuilder(std::vector<Node>& nodes) : nodes_(nodes) {}

  std::string_view fault() const { return fault_; }

  bool Null() { return add({}); }
  bool Bool(bool value) { return add(value); }
  bool StartObject() { return begin(true); }
  bool EndObject(Size /*size*/) { return end(); }
  bool StartArray() { return begin(false); }
  bool EndArray(Size /*size*/) { return end(); }

  bool String(const char* start, Size size, bool /*copy*/) {
    const std::string_view text(start, size);
    return is_utf8(text) ? add(text) : refuse("text that is not UTF-8");
  }

  bool RawNumber(const char* start, Size size, bool /*copy*/) {
    constexpr double kLargest = std::numeric_limits<double>::max();
    const std::string_view text(start, size);
    if (const auto whole = parse_whole<std::int64_t>(text)) return add(*whole);
    if (const auto whole = parse_whole<std::uint64_t>(text)) return add(*whole);
    const auto real = parse_whole<double>(text);
    if (!real) return refuse("a number that no float holds");
    return std::isnan(*real) ? Null() : add(std::clamp(*real, -kLargest, kLargest));
  }

 private:
  bool add(const Node& node) {
    nodes_.push_back(node);
    return true;
  }

  bool begin(bool is_object) {
    constexpr std::size_t kDeepest = 1024;
    open_.push_back(nodes_.size());
    return open_.size() <= kDeepest ? add(Nested{is_object}) : refuse("too deeply nested");
  }

  bool end() {
    std::get<Nested>(nodes_[open_.back()]).nodes = nodes_.size() - open_.back() - 1;
    open_.pop_back();
    return true;
  }

  bool refuse(std::string_view fault) {
    fault_ = fault;
    return false;
  }

  std::vector<Node>& nodes_;
  std::vector<std::size_t> open_;
  std::string_view fault_;
};
// NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

// Returns what is wrong with the text, or nothing.
std::string parse_in_place(Document& document) {
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::InsituStringStream stream(document.text.data());
  NodeBuilder builder(document.nodes);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  if (!result.IsError()) return stream.Tell() == document.text.size() ? "" : "a zero byte";
  const std::string_view fault =
      builder.fault().empty() ? GetParseError_En(result.Code()) : builder.fault();
  return fmt::format("{}, at byte {}", lowercase(without_end(fault, ".")), result.Offset());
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
  node_ = std::shared_ptr<const Node>(document, document->nodes.data());
}

Json Json::parse(std::string_view text) {
  return {Source{"JSON text", own_bytes(std::string(text))}, Limits{}};
}

Json::operator bool() const { return exists() && held_by<std::monostate>(node_.get()) == nullptr; }
bool Json::is_list() const { return held_by<Nested>(node_.get()) != nullptr && !is_object(); }
bool Json::is_object() const { return scalar_of<Nested>(node_.get()).value_or(Nested()).is_object; }

Json Json::operator[](std::string_view key) const {
  Json found;
  if (!is_object()) return found;
  for (const Node* at = first_in(node_.get()); at != after(node_.get()); at = after(at + 1)) {
    if (std::get<std::string_view>(*at) == key) found = below(at + 1);
  }
  return found;
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  if (!is_list()) return items;
  for (const Node* at = first_in(node_.get()); at != after(node_.get()); at = after(at)) {
    items.push_back(below(at));
  }
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> members;
  if (!is_object()) return members;
  for (const Node* at = first_in(node_.get()); at != after(node_.get()); at = after(at + 1)) {
    members.emplace_back(std::get<std::string_view>(*at), below(at + 1));
  }
  return members;
}

std::optional<std::string_view> Json::text() const {
  return scalar_of<std::string_view>(node_.get());
}

std::optional<double> Json::number() const {
  if (const auto whole = scalar_of<std::int64_t>(node_.get())) return static_cast<double>(*whole);
  if (const auto whole = scalar_of<std::uint64_t>(node_.get())) return static_cast<double>(*whole);
  return scalar_of<double>(node_.get());
}

std::optional<bool> Json::flag() const { return scalar_of<bool>(node_.get()); }

std::optional<std::uint64_t> Json::count() const {
  const double value = number().value_or(-1);
  if (value < 0 || value > 0x1p53 || value != std::floor(value)) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

JsonWriter& Json::write(JsonWriter& json) const {
  if (is_object()) {
    json.begin_object();
    for (const auto& [key, value] : members()) value.write(json.key(key));
    return json.end_object();
  }
  if (is_list()) {
    json.begin_array();
    for (const Json& item : items()) item.write(json);
    return json.end_array();
  }
  if (const auto value = text()) return json.text(*value);
  if (const auto value = scalar_of<std::uint64_t>(node_.get())) return json.integer(*value);
  if (const auto value = scalar_of<std::int64_t>(node_.get()))
    return json.plain(std::to_string(*value));
  if (const auto value = number()) return json.plain(real_text(*value));
  if (const auto value = flag()) return json.boolean(*value);
  return json.null();
}

std::string Json::to_json() const {
  JsonWriter json(JsonWriter::Style::compact);
  return write(json).take();
}

Value* Json::to_value(Arena& arena) const {
  if (is_object()) {
    Value::Map map;
    for (const auto& [key, value] : members()) {
      map.entries.emplace_back(arena.make(std::string(key)), value.to_value(arena));
    }
    return arena.make(std::move(map));
  }
  if (is_list()) {
    Value::List list;
    for (const Json& item : items()) list.items.push_back(item.to_value(arena));
    return arena.make(std::move(list));
  }
  if (const auto value = text()) return arena.make(std::string(*value));
  if (const auto value = scalar_of<std::int64_t>(node_.get())) return arena.make(*value);
  if (const auto value = number()) return arena.make(*value);
  if (const auto value = flag()) return arena.make(*value);
  return exists() ? arena.make(Value::None{}) : nullptr;
}

Value* read_json(const Source& source, Arena& arena) {
  return Json(source, arena.limits()).to_value(arena);
}

}  // namespace anyweights
