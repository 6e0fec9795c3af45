// The command line as plain data, taken from the parser's own definitions, and the texts that are
// made from it.
#pragma once

#include <string>
#include <vector>

namespace anyweights::cli {

struct Usage {
  struct Argument {
    std::vector<std::string> names;  ///< "-f" and "--force", or "PATH" for an operand.
    std::string value{};             ///< What follows a flag, such as "FILE", if anything does.
    std::string help{};
    std::string group{};  ///< The heading that it stands under, if it has one of its own.
    bool repeats = false;
    bool is_path = false;
    std::vector<std::string> choices{};
  };

  std::string name;
  std::string description;
  std::string footer;  ///< Prose, and examples that are indented.
  std::vector<Argument> operands{};
  std::vector<Argument> flags{};
  std::vector<Usage> commands{};
};

std::string bash_completion(const Usage& program);
std::string zsh_completion(const Usage& program);
std::string man_page(const Usage& program);

}  // namespace anyweights::cli
