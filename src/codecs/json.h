// JSON files as people save them: UTF-8 or UTF-16, with or without a byte order mark, and with the
// NaN, Infinity and huge integers that Python writes. NaN is read as null, and those as reals.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/arena.h"
#include "core/bytes.h"

namespace anyweights {

class JsonWriter;

/// A place in a parsed document, which it keeps alive. It needs a fraction of the memory of
/// `Value` nodes. Looking into the wrong kind of thing gives nothing, and never throws.
class Json {
 public:
  /// Nothing: what a key that is not there gives.
  Json() = default;
  Json(const Source& source, const Limits& limits);
  /// For text that is known to be valid.
  static Json parse(std::string_view text);

  bool exists() const { return node_ != nullptr; }
  /// Whether it exists and is not null.
  explicit operator bool() const;
  bool is_list() const;
  bool is_object() const;

  /// As in Python, the last of a repeated key counts.
  Json operator[](std::string_view key) const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string_view, Json>> members() const;

  std::optional<std::string_view> text() const;
  std::optional<double> number() const;
  /// A whole number that is not negative, with or without a decimal point.
  std::optional<std::uint64_t> count() const;
  std::optional<bool> flag() const;

  /// As JSON on one line. Nothing is "null".
  std::string to_json() const;
  Value* to_value(Arena& arena) const;

 private:
  explicit Json(std::shared_ptr<const void> node) : node_(std::move(node)) {}
  JsonWriter& write(JsonWriter& json) const;
  Json below(const void* node) const { return Json({node_, node}); }

  std::shared_ptr<const void> node_;  // With no type, which is the business of json.cpp.
};

/// Drops a byte order mark, and turns UTF-16 into UTF-8.
std::string to_plain_utf8(std::string text);

/// Whether a file that starts with `head` may be a JSON object.
bool looks_like_json_object(std::string_view head);

/// Throws past `Limits::objects`. It needs no memory, where parsing needs several times the text.
void check_json_object_limit(std::string_view file, std::string_view text, const Limits& limits);

/// Objects become a `Map` with text keys, in file order.
Value* read_json(const Source& source, Arena& arena);

}  // namespace anyweights
