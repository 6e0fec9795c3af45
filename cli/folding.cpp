#include "folding.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>
#include <unordered_map>

#include "anyweights/text.h"

namespace anyweights::cli {
namespace {

using Numbers = std::vector<std::uint32_t>;

// A name cut at its numbers: "a.1.b" is the texts "a." and ".b" around the number 1.
struct Pattern {
  std::vector<std::string_view> texts;
  Numbers numbers;
};

// A number is one that ends a part of the name, and starts it or follows an underscore. So "h.3"
// and "block_3" have one, and "fc1" is only a name.
Pattern pattern_of(std::string_view name) {
  Pattern pattern;
  std::size_t text_start = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (at > 0 && name[at - 1] != '.' && name[at - 1] != '/' && name[at - 1] != '_') continue;
    const std::string_view part = name.substr(at, name.find_first_of("./_", at) - at);
    std::uint32_t number = 0;
    std::from_chars(part.data(), part.data() + part.size(), number);
    if (std::to_string(number) != part) continue;
    pattern.texts.push_back(name.substr(text_start, at - text_start));
    pattern.numbers.push_back(number);
    text_start = at + part.size();
  }
  pattern.texts.push_back(name.substr(text_start));
  return pattern;
}

// "7", "{0..79}", "{0..2,5}", or "{14 of 0..29}" if listing them would take long. They ascend.
std::string numbers_text(const Numbers& numbers) {
  constexpr std::size_t kLongestList = 20;
  if (numbers.size() == 1) return std::to_string(numbers.front());
  std::string list;
  for (std::size_t first = 0, last = 0; first < numbers.size() && list.size() <= kLongestList;
       first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    list += (list.empty() ? "" : ",") + std::to_string(numbers[first]);
    if (last > first) list += ".." + std::to_string(numbers[last]);
  }
  if (list.size() <= kLongestList) return "{" + list + "}";
  return fmt::format("{{{} of {}..{}}}", numbers.size(), numbers.front(), numbers.back());
}

class RowMaker {
 public:
  explicit RowMaker(const std::vector<Foldable>& items) {
    for (const Foldable& item : items) patterns_.push_back(pattern_of(item.name));
  }

  const Pattern& pattern(std::size_t item) const { return patterns_[item]; }

  // `members` have the same texts around their numbers.
  std::vector<Fold> rows_of(const std::vector<std::size_t>& members) const {
    constexpr std::size_t kMostRowsOfAPattern = 8;
    const std::vector<std::string_view>& texts = patterns_[members.front()].texts;
    std::vector<Fold> rows;
    if (texts.size() <= kMostRowsOfAPattern) split(members, 0, std::string(texts.front()), rows);
    if (!rows.empty() && rows.size() <= kMostRowsOfAPattern) return rows;
    return {{name_with(members.front(), members.size() > 1), members}};
  }

 private:
  std::string name_with(std::size_t item, bool stars) const {
    const auto& [texts, numbers] = patterns_[item];
    std::string name(texts.front());
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      (name += stars ? "*" : std::to_string(numbers[i])) += texts[i + 1];
    }
    return name;
  }

  // Numbers at `place` share a row only if the same numbers follow each of them.
  void split(const std::vector<std::size_t>& members, std::size_t place, const std::string& name,
             std::vector<Fold>& rows) const {
    const Pattern& any = patterns_[members.front()];
    if (place == any.numbers.size()) {
      rows.push_back({name, members});
      return;
    }
    std::map<std::uint32_t, std::vector<std::size_t>> by_number;
    for (const std::size_t item : members)
      by_number[patterns_[item].numbers[place]].push_back(item);
    std::map<std::vector<Numbers>, std::pair<Numbers, std::vector<std::size_t>>> by_rest;
    for (const auto& [number, items] : by_number) {
      std::vector<Numbers> rest;
      for (const std::size_t item : items) {
        const Numbers& numbers = patterns_[item].numbers;
        rest.emplace_back(numbers.begin() + static_cast<std::ptrdiff_t>(place) + 1, numbers.end());
      }
      std::ranges::sort(rest);
      rest.erase(std::ranges::unique(rest).begin(), rest.end());
      auto& [alike, together] = by_rest[std::move(rest)];
      alike.push_back(number);
      together.insert(together.end(), items.begin(), items.end());
    }
    for (const auto& [rest, group] : by_rest) {
      split(group.second, place + 1,
            name + numbers_text(group.first) + std::string(any.texts[place + 1]), rows);
    }
  }

  std::vector<Pattern> patterns_;
};

}  // namespace

std::vector<Fold> fold(const std::vector<Foldable>& items) {
  const RowMaker maker(items);
  std::unordered_map<std::string, std::vector<std::size_t>> groups;
  for (std::size_t i = 0; i < items.size(); ++i) {
    std::string key = items[i].kind;
    for (const std::string_view text : maker.pattern(i).texts) {
      ((key += '\0') += std::to_string(text.size()) + ':') += text;
    }
    groups[key].push_back(i);
  }
  std::vector<Fold> rows;
  for (const auto& group : groups) {
    for (Fold& row : maker.rows_of(group.second)) {
      std::ranges::sort(row.members);
      rows.push_back({printable(row.name), std::move(row.members)});
    }
  }
  std::ranges::sort(rows, {}, [](const Fold& row) { return row.members.front(); });
  return rows;
}

bool has_number(std::string_view name) { return !pattern_of(name).numbers.empty(); }

}  // namespace anyweights::cli
