#include "choices.h"

#include "anyweights/merge.h"
#include "anyweights/text.h"

namespace anyweights::cli {

std::vector<std::string> choices_for(std::string_view placeholder) {
  std::vector<std::string> words;
  if (placeholder == "DTYPE") {
    for (const DTypeInfo& type : all_dtypes()) {
      if (is_cast_target(type.dtype)) words.push_back(lowercase(type.name));
    }
  } else if (placeholder == "MIX") {
    words = mix_names();
    for (std::string& name : scheme_names()) words.push_back(std::move(name));
  } else if (placeholder == "METHOD") {
    words = merge_methods();
  } else if (placeholder == "FORMAT") {
    for (const FormatInfo& format : formats()) {
      if (format.writable) words.emplace_back(format.name);
    }
  } else if (placeholder == "NAME=N") {
    for (const std::string& name : Limits::names()) words.push_back(name + "=");
  } else if (const std::size_t bar = placeholder.find('|'); bar != placeholder.npos) {
    words.emplace_back(placeholder.substr(0, bar));
    words.emplace_back(placeholder.substr(bar + 1));
  }
  return words;
}

bool stands_for_a_path(std::string_view placeholder) {
  return placeholder == "FILE" || placeholder == "MODEL" || placeholder.starts_with("ADAPTER");
}

}  // namespace anyweights::cli
