// What can be learned from the parser's own definitions. It is a header, with one user, because
// each file that includes CLI11 takes long to compile.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "anyweights/suggest.h"
#include "choices.h"
#include "usage.h"

namespace anyweights::cli {

inline Usage::Argument argument_of(const CLI::Option& option) {
  Usage::Argument argument{{}, {}, option.get_description()};
  for (const std::string& name : option.get_snames()) argument.names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) argument.names.push_back("--" + name);
  const bool operand = argument.names.empty();
  if (operand) argument.names.push_back(option.get_name());
  if (!operand && option.get_items_expected_max() > 0) argument.value = option.get_type_name();
  if (option.get_group() != "Options") argument.group = option.get_group();
  argument.repeats = option.get_expected_max() > 1;
  argument.choices = choices_for(option.get_type_name());
  argument.is_path = operand ? argument.choices.empty() : stands_for_a_path(argument.value);
  return argument;
}

inline Usage usage_of(const CLI::App& app) {
  Usage usage{app.get_name(), app.get_description(), app.get_footer()};
  for (const CLI::Option* option : app.get_options())
    (option->nonpositional() ? usage.flags : usage.operands).push_back(argument_of(*option));
  for (const CLI::App* command : app.get_subcommands({}))
    usage.commands.push_back(usage_of(*command));
  return usage;
}

/// For a command line that `app` refused: the nearest to a word that it did not know, then
/// `advice`.
inline std::string hint_at_unknown_word(const CLI::App& app, std::string_view advice) {
  const Usage usage = usage_of(app);
  for (const std::string& word : app.remaining()) {
    if (!word.starts_with('-')) {
      if (usage.commands.empty()) continue;
      return did_you_mean(word, usage.commands, advice, &Usage::name);
    }
    return did_you_mean(word.substr(0, word.find('=')), usage.flags, advice,
                        [](const Usage::Argument& flag) { return flag.names.back(); });
  }
  return std::string(advice);
}

}  // namespace anyweights::cli
