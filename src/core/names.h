// Making and testing the names of tensors and of files.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace anyweights {

/// Hands out distinct names: the second "a" becomes "a#2", the third "a#3".
class DistinctNames {
 public:
  std::string claim(const std::string& wanted) {
    std::uint64_t& uses = uses_[wanted];
    if (++uses == 1) return wanted;
    while (true) {
      std::string name = wanted + "#" + std::to_string(uses);
      if (uses_.try_emplace(name, 1).second) return name;
      ++uses;
    }
  }

 private:
  std::unordered_map<std::string, std::uint64_t> uses_;
};

/// "parent.key", or "key" at the top.
inline std::string join_name(std::string_view parent, std::string_view key) {
  std::string name(parent);
  if (!name.empty()) name += '.';
  return name.append(key);
}

/// A name also matches itself, whatever brackets it has.
inline bool matches_glob(const std::string& glob, const std::string& name) {
  return glob == name || ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

/// Whether `path` may name something other than a file under the folder that it is joined to,
/// on any system: what we write may be unpacked on Windows. "W:0" is a tensor's name, not a drive.
inline bool leaves_its_folder(std::string_view path) {
  std::string slashed = "/" + std::string(path) + "/";
  std::ranges::replace(slashed, '\\', '/');
  const bool has_drive = path.size() > 2 && slashed.compare(2, 2, ":/") == 0 &&
                         std::isalpha(static_cast<unsigned char>(path[0])) != 0;
  return has_drive || (!path.empty() && slashed[1] == '/') ||
         path.find('\0') != std::string_view::npos || slashed.find("/../") != std::string::npos;
}

/// Whether `word` is in a list of words that spaces or newlines separate.
constexpr bool has_word(std::string_view list, std::string_view word) {
  constexpr std::string_view kGaps = " \n";
  if (word.empty() || word.find_first_of(kGaps) != std::string_view::npos) return false;
  const auto is_gap = [&](std::size_t at) {
    return at >= list.size() || kGaps.find(list[at]) != std::string_view::npos;
  };
  for (std::size_t at = list.find(word); at != std::string_view::npos;
       at = list.find(word, at + 1)) {
    if ((at == 0 || is_gap(at - 1)) && is_gap(at + word.size())) return true;
  }
  return false;
}

}  // namespace anyweights
