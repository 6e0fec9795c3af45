// One row for names that differ only in their numbers, as in "layers.{0..79}.mlp.weight".
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace anyweights::cli {

struct Foldable {
  std::string_view name;
  std::string kind;  ///< Only those of one kind share a row.
};

struct Fold {
  std::string name;  ///< Printable. It suggests no name that is not among its members.
  std::vector<std::size_t> members;
};

/// In the order of their first members.
std::vector<Fold> fold(const std::vector<Foldable>& items);

/// Whether the name has a number that may be folded.
bool has_number(std::string_view name);

}  // namespace anyweights::cli
