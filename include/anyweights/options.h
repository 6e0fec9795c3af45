// The options of `convert` and `write` as text: the one definition from which the command line and
// Python take theirs. anyweights.h does not include this.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/convert.h"

namespace anyweights {

struct OptionInfo {
  enum class Scope : std::uint8_t {
    writing,    ///< Of `convert` alone.
    selecting,  ///< Of every command that chooses tensors.
    running,    ///< Of every command.
  };

  std::string_view name;   ///< The flag with no dashes: "max-shard-size".
  std::string_view value;  ///< What follows it in the help, as "SIZE". Empty for a switch.
  std::string_view help;
  std::string keyword{};     ///< As an argument: "max_shard_size".
  std::string_view group{};  ///< The heading that it stands under, if it has one of its own.
  Scope scope = Scope::writing;
  char letter = 0;  ///< Of its short flag, if it has one.
  bool repeats = false;
  bool works_in_a_team = true;
};

std::vector<OptionInfo> all_options();

/// Sets the option that has this name or keyword, or adds to one that repeats. A switch ignores
/// `value`. Throws if there is no such option, or if it cannot take the value.
void set_option(ConvertOptions& options, std::string_view name, const std::string& value = {});

}  // namespace anyweights
