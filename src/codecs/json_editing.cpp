#include "codecs/json_editing.h"

#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <vector>

namespace anyweights {
namespace {

constexpr unsigned kEditingFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                                   rapidjson::kParseNumbersAsStringsFlag;
constexpr const char* kJsonSpace = " \t\r\n";

// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
class TextReplacer : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TextReplacer> {
 public:
  TextReplacer(std::string_view json, const JsonTextChange& change)
      : json_(json), stream_(json.data(), json.size()), change_(change) {}

  std::optional<std::string> run() {
    if (rapidjson::Reader().Parse<kEditingFlags>(stream_, *this).IsError()) return std::nullopt;
    return result_.append(json_.substr(copied_));
  }

  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    key_.emplace(text, size);
    key_end_ = stream_.Tell();
    return true;
  }

  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    if (const auto replacement = key_ ? change_(*key_, {text, size}) : std::nullopt) {
      result_.append(json_.substr(copied_, json_.find('"', key_end_) - copied_));
      result_.append(*replacement);
      copied_ = stream_.Tell();
    }
    return Default();
  }

  bool RawNumber(const char* /*text*/, rapidjson::SizeType /*size*/, bool /*copy*/) {
    return Default();
  }

  // Any other value, and the start or the end of a list or an object.
  bool Default() {
    key_.reset();
    return true;
  }

 private:
  std::string_view json_;
  rapidjson::MemoryStream stream_;
  const JsonTextChange& change_;
  std::optional<std::string> key_;  // Of the value that comes next, unless that is in a list.
  std::size_t key_end_ = 0;
  std::size_t copied_ = 0;
  std::string result_;
};

// Finds the members of a name, each with the comma that goes with it.
class MemberFinder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, MemberFinder> {
 public:
  MemberFinder(std::string_view json, std::string_view key)
      : json_(json), stream_(json.data(), json.size()), key_(key) {}

  // Where each starts and ends, in order.
  std::vector<std::pair<std::size_t, std::size_t>> run() {
    rapidjson::Reader().Parse<kEditingFlags>(stream_, *this);
    return found_;
  }

  bool StartObject() {
    levels_.push_back({levels_.empty() || (levels_.size() == 1 && !levels_.back().start &&
                                           last_key_ == "text_config")});
    return true;
  }

  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    last_key_.assign(text, size);
    Level& level = levels_.back();
    if (!level.is_searched) return true;
    std::size_t start = stream_.Tell() - 1;
    do {
      start = json_.rfind('"', start - 1);
    } while (json_[start - 1] == '\\');
    if (last_key_ == key_) {
      level.start = level.start.value_or(start);
    } else if (level.start) {
      found_.emplace_back(*level.start, start);
      level.start.reset();
    }
    return true;
  }

  bool EndObject(rapidjson::SizeType /*members*/) {
    if (const auto start = levels_.back().start) {
      const std::size_t before = json_.find_last_not_of(kJsonSpace, *start - 1);
      found_.emplace_back(json_[before] == ',' ? before : *start,
                          json_.find_last_not_of(kJsonSpace, stream_.Tell() - 1) + 1);
    }
    levels_.pop_back();
    return true;
  }

  bool RawNumber(const char* /*text*/, rapidjson::SizeType /*size*/, bool /*copy*/) {
    return Default();
  }

 private:
  struct Level {
    bool is_searched;
    std::optional<std::size_t> start{};  // Of the members that are being passed.
  };

  std::string_view json_;
  rapidjson::MemoryStream stream_;
  std::string_view key_;
  std::string last_key_;
  std::vector<Level> levels_;
  std::vector<std::pair<std::size_t, std::size_t>> found_;
};
// NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

}  // namespace

std::optional<std::string> replace_json_texts(std::string_view json, const JsonTextChange& change) {
  return TextReplacer(json, change).run();
}

std::string without_json_member(std::string_view json, std::string_view key) {
  std::string rest;
  std::size_t copied = 0;
  for (const auto& [start, end] : MemberFinder(json, key).run()) {
    rest.append(json, copied, start - copied);
    copied = end;
  }
  return rest.append(json, copied);
}

std::string with_json_value(std::string_view json, std::string_view key, std::string_view value) {
  std::string edited;
  std::size_t copied = 0;
  for (const auto& [start, end] : MemberFinder(json, key).run()) {
    const std::size_t name = json.find('"', start);
    const std::size_t last = json.find_last_not_of(", \t\r\n", end - 1);
    edited.append(json, copied, name - copied)
        .append(1, '"')
        .append(key)
        .append("\": ")
        .append(value);
    copied = last + 1;
  }
  if (copied == 0) return with_json_member(std::string(json), key, value);
  return edited.append(json, copied);
}

std::string with_json_member(std::string json, std::string_view key, std::string_view value) {
  const std::size_t last = json.find_last_not_of(kJsonSpace, json.rfind('}') - 1);
  std::string member = (json[last] == '{' ? "\n  \"" : ",\n  \"") + std::string(key) + "\": ";
  for (const char c : value) member.append(1, c).append(c == '\n' ? 2 : 0, ' ');
  return json.insert(last + 1, member);
}

}  // namespace anyweights
