#include "anyweights/suggest.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/text.h"

namespace anyweights {
namespace {

constexpr std::size_t kMostSlips = 3;
constexpr std::size_t kLongestTyped = 256;  // Comparing takes the square of the length.

// The number of slips between two texts, or `bound` if it is no less than that.
std::size_t slips_between(std::string_view a, std::string_view b, std::size_t bound) {
  if (a.size() >= b.size() + bound || b.size() >= a.size() + bound) return bound;
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  // Three rows of the table of distances between the beginnings of both.
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> old(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
    if (std::ranges::min(row) >= bound) return bound;
  }
  return std::min(row.back(), bound);
}

bool adds_leading_parts(std::string_view name, std::string_view typed) {
  if (name.size() <= typed.size() || !name.ends_with(typed)) return false;
  const char before = name[name.size() - typed.size() - 1];
  return before == '.' || before == '/';
}

std::string folded(std::string_view name) {
  std::string text = lowercase(name);
  std::erase(text, '_');
  return text;
}

// One for every three characters. The dashes of a flag tell nothing apart.
std::size_t slips_allowed(std::string_view typed) {
  typed.remove_prefix(std::min(typed.find_first_not_of('-'), typed.size()));
  return std::min(typed.size() / 3, kMostSlips);
}

}  // namespace

Nearest::Nearest(std::string_view typed)
    : typed_(folded(typed)),
      to_beat_(typed.size() > kLongestTyped ? 0 : slips_allowed(typed) + 1) {}

void Nearest::consider(std::string_view name) {
  if (to_beat_ == 0) return;
  const std::string plain = folded(name);
  const std::size_t slips =
      adds_leading_parts(plain, typed_) ? 1 : slips_between(typed_, plain, to_beat_);
  if (!best_ && slips_allowed(typed_) > 0 && plain.starts_with(typed_)) best_ = name;
  if (slips >= to_beat_) return;
  to_beat_ = slips;
  best_ = name;
}

std::string Nearest::hint(std::string_view advice) const {
  if (!best_) return std::string(advice);
  std::string rest(advice);
  if (!rest.empty() && rest[0] >= 'a' && rest[0] <= 'z')
    rest[0] = static_cast<char>(rest[0] - 'a' + 'A');
  return "did you mean " + quote(*best_) + (rest.empty() ? "?" : "? ") + rest;
}

std::string did_you_mean_dtype(std::string_view typed, std::string_view advice) {
  Nearest nearest(typed);
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.dtype == DType::UNKNOWN) continue;
    nearest.consider(lowercase(type.name));
    if (!type.array_name.empty()) nearest.consider(type.array_name);
  }
  return nearest.hint(advice);
}

}  // namespace anyweights
