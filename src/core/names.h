#pragma once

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

}  // namespace anyweights
