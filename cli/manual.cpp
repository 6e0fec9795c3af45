#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "anyweights/files.h"
#include "usage.h"

namespace anyweights::cli {
namespace {

using Argument = Usage::Argument;

constexpr std::string_view kPage = R"(.TH ANYWEIGHTS 1 "" "anyweights {}" "User Commands"
.nh
.ad l
.SH NAME
anyweights \- {}
.SH SYNOPSIS
.nf
{}.fi
.SH OPTIONS
{}.SH COMMANDS
{}.SH EXIT STATUS
.TP
.B 0
Fine.
.TP
.B 1
A check found something: damage, a difference or a risk.
.TP
.B 2
An error.
)";

// As roff, so that what is shown can be pasted into a shell.
std::string escaped(std::string_view text) {
  std::string out = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) {
    switch (c) {
      case '\\': out += "\\e"; break;
      case '-': out += "\\-"; break;
      case '\'': out += "\\(aq"; break;
      case '`': out += "\\(ga"; break;
      case '^': out += "\\(ha"; break;
      default: out += c;
    }
  }
  return out;
}

std::string synopsis(const Usage& command) {
  std::string text = fmt::format("\\fBanyweights {}\\fR", command.name);
  for (const Argument& operand : command.operands)
    text += fmt::format(" \\fI{}\\fR{}", operand.names.front(), operand.repeats ? "..." : "");
  return text + " [\\fIoptions\\fR]\n";
}

std::string arguments(const std::vector<Argument>& list) {
  std::string text;
  for (const Argument& argument : list) {
    text += fmt::format(
        ".TP\n\\fB{}\\fR{}\n{}{}.\n", escaped(fmt::to_string(fmt::join(argument.names, ", "))),
        argument.value.empty() ? "" : " \\fI" + escaped(argument.value) + "\\fR",
        argument.group.empty() ? "" : "(" + escaped(argument.group) + ") ", escaped(argument.help));
  }
  return text;
}

std::string footer(const std::string& footer) {
  std::string text = footer.empty() ? "" : ".PP\n";
  std::istringstream lines(footer);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(' ')) {
      text += ".EX\n" + escaped(line) + "\n.EE\n";
    } else {
      text += line.empty() ? ".PP\n" : escaped(line) + "\n";
    }
  }
  return text;
}

}  // namespace

std::string man_page(const Usage& program) {
  std::string synopses;
  std::string commands;
  for (const Usage& command : program.commands) {
    synopses += synopsis(command);
    commands +=
        fmt::format(".SS {}\n{}.\n{}{}{}", command.name, escaped(command.description),
                    arguments(command.operands), arguments(command.flags), footer(command.footer));
  }
  return fmt::format(kPage, version(), escaped(program.description), synopses,
                     arguments(program.flags), commands);
}

}  // namespace anyweights::cli
