#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "usage.h"

namespace anyweights::cli {
namespace {

using Argument = Usage::Argument;

constexpr std::string_view kBash = R"sh(# Completion for bash, from `anyweights completion bash`.

_anyweights_offer() {{
  mapfile -t COMPREPLY < <(compgen -W "$1" -- "$word")
  [[ ${{COMPREPLY[0]-}} != *= ]] || compopt -o nospace
}}

_anyweights() {{
  local word=$2 before=$3
  # Bash cuts --flag=value into three words.
  [[ $before != = ]] || before=${{COMP_WORDS[COMP_CWORD - 2]}}
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    _anyweights_offer '{}'
    return
  fi
  case ${{COMP_WORDS[1]}} in
{}  esac
}}

complete -F _anyweights anyweights
)sh";

constexpr std::string_view kZsh = R"sh(#compdef anyweights
# Completion for zsh, from `anyweights completion zsh`.

_anyweights() {{
  local curcontext=$curcontext state line
  local -a commands=(
{}  )
  _arguments -C{} \
    '1: :{{_describe command commands}}' '*:: :->rest' && return
  [[ $state == rest ]] || return
  case $words[1] in
{}  esac
}}

# This file may be loaded from $fpath, or sourced.
if [[ $funcstack[1] == _anyweights ]]; then
  _anyweights "$@"
else
  compdef _anyweights anyweights
fi
)sh";

std::vector<std::string> names_of_flags(const Usage& command) {
  std::vector<std::string> names;
  names.reserve(command.flags.size());
  for (const Argument& flag : command.flags) names.push_back(flag.names.back());
  return names;
}

std::string bash_action(const Argument& argument) {
  if (argument.is_path) return "compopt -o default";
  if (argument.choices.empty()) return ":";
  return fmt::format("_anyweights_offer '{}'", fmt::join(argument.choices, " "));
}

std::string bash_case(const Usage& command) {
  std::string text = fmt::format("    {})\n      case $before:$word in\n", command.name);
  for (const Argument& flag : command.flags) {
    if (flag.value.empty()) continue;
    text += fmt::format("        {}:*) {} ;;\n", fmt::join(flag.names, ":* | "), bash_action(flag));
  }
  text += fmt::format("        *:-*) _anyweights_offer '{}' ;;\n",
                      fmt::join(names_of_flags(command), " "));
  if (!command.operands.empty())
    text += fmt::format("        *) {} ;;\n", bash_action(command.operands.front()));
  return text + "      esac\n      ;;\n";
}

// For the inside of single quotes, in a place where zsh gives `special` characters a meaning.
std::string zsh_text(std::string_view text, std::string_view special = "\\[]:") {
  std::string out;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) out += '\\';
    out += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  }
  return out;
}

std::string zsh_action(const Argument& argument) {
  if (argument.is_path) return "_files";
  if (argument.choices.empty()) return " ";
  const bool continues = argument.choices.front().ends_with('=');
  return fmt::format(fmt::runtime(continues ? R"({{compadd -Q -S "" {}}})" : "({})"),
                     fmt::join(argument.choices, " "));
}

std::string zsh_arguments(const Usage& command, std::string_view indent) {
  std::string text;
  for (const Argument& flag : command.flags) {
    for (const std::string& name : flag.names) {
      const bool takes_value = !flag.value.empty();
      text += fmt::format(" \\\n{}'{}{}{}[{}]{}'", indent, flag.repeats ? "*" : "", name,
                          takes_value && name.starts_with("--") ? "=" : "", zsh_text(flag.help),
                          takes_value ? ":" + zsh_text(flag.value) + ":" + zsh_action(flag) : "");
    }
  }
  for (const Argument& operand : command.operands) {
    text += fmt::format(" \\\n{}'{}:{}:{}'", indent, operand.repeats ? "*" : "",
                        zsh_text(operand.names.front()), zsh_action(operand));
  }
  return text;
}

}  // namespace

std::string bash_completion(const Usage& program) {
  std::vector<std::string> first_words = names_of_flags(program);
  std::string cases;
  for (const Usage& command : program.commands) {
    first_words.push_back(command.name);
    cases += bash_case(command);
  }
  return fmt::format(kBash, fmt::join(first_words, " "), cases);
}

std::string zsh_completion(const Usage& program) {
  std::string commands;
  std::string cases;
  for (const Usage& command : program.commands) {
    commands += fmt::format("    '{}:{}'\n", command.name, zsh_text(command.description, ""));
    cases += fmt::format("    {})\n      _arguments{}\n      ;;\n", command.name,
                         zsh_arguments(command, "        "));
  }
  return fmt::format(kZsh, commands, zsh_arguments(program, "    "), cases);
}

}  // namespace anyweights::cli
