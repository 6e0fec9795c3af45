// What a mistyped word was meant to be. anyweights.h does not include this.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace anyweights {

/// Finds, among the names that it is shown, the one that is fewest slips away from `typed`.
/// A slip adds, drops or changes a character, or swaps two. Case and underscores do not count, and
/// a name that only adds leading parts, as "model.fc.bias" does to "fc.bias", is one slip away. One
/// that only goes on where `typed` stops is the last resort.
class Nearest {
 public:
  explicit Nearest(std::string_view typed);

  void consider(std::string_view name);

  /// Empty if none was near enough.
  const std::optional<std::string>& best() const { return best_; }

  /// "did you mean 'NAME'?" if one is near enough, and then `advice`. Each is a sentence.
  std::string hint(std::string_view advice = {}) const;

 private:
  std::string typed_;
  std::size_t to_beat_;
  std::optional<std::string> best_;
};

/// The hint for `typed`, given all the right `names`.
template <class Names, class Projection = std::identity>
std::string did_you_mean(std::string_view typed, const Names& names, std::string_view advice = {},
                         Projection name_of = {}) {
  Nearest nearest(typed);
  for (const auto& name : names) nearest.consider(std::invoke(name_of, name));
  return nearest.hint(advice);
}

/// The same among the dtypes, under both of their names.
std::string did_you_mean_dtype(std::string_view typed, std::string_view advice = {});

}  // namespace anyweights
