#include "codecs/json_editing.h"

#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

namespace anyweights {
namespace {

// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
class TextReplacer : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TextReplacer> {
 public:
  TextReplacer(std::string_view json, const JsonTextChange& change)
      : json_(json), stream_(json.data(), json.size()), change_(change) {}

  std::optional<std::string> run() {
    constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseNumbersAsStringsFlag;
    if (rapidjson::Reader().Parse<kFlags>(stream_, *this).IsError()) return std::nullopt;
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
// NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

}  // namespace

std::optional<std::string> replace_json_texts(std::string_view json, const JsonTextChange& change) {
  return TextReplacer(json, change).run();
}

}  // namespace anyweights
