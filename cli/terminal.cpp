#include "terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>

#include "anyweights/text.h"

namespace anyweights::cli {
namespace {

bool takes_colour(int descriptor) {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return ::isatty(descriptor) == 1 && (no_colour == nullptr || *no_colour == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::string paint_if(bool wanted, Colour colour, std::string_view text) {
  return wanted ? fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text)
                : std::string(text);
}

std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; }));
}

// Empty where the output goes to no terminal, and $COLUMNS does not say.
std::optional<std::size_t> window_width() {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) return size.ws_col;
  const char* columns = std::getenv("COLUMNS");
  const std::size_t width = columns != nullptr ? std::strtoul(columns, nullptr, 10) : 0;
  return width > 0 ? std::optional(width) : std::nullopt;
}

// The end of a name says most, so less of its start is kept.
std::string shortened(const std::string& text, std::size_t width) {
  if (width_of(text) <= width) return text;
  const std::string_view start = beginning_of(text, width / 4);
  const std::size_t end_bytes = width - width_of(start) - 3;
  return std::string(start) + "..." +
         text.substr(beginning_of(text, text.size() - end_bytes).size());
}

}  // namespace

std::string paint(Colour colour, std::string_view text) {
  static const bool wanted = takes_colour(STDOUT_FILENO);
  return paint_if(wanted, colour, text);
}

std::string number_text(double value) {
  return std::isnan(value) ? "-" : fmt::format("{:.3g}", value);
}

bool is_stdout(const std::string& path) {
  struct stat file{};
  struct stat out{};
  if (path == "-") return true;
  return ::stat(path.c_str(), &file) == 0 && ::fstat(STDOUT_FILENO, &out) == 0 &&
         file.st_dev == out.st_dev && file.st_ino == out.st_ino;
}

void print_line(std::string_view line) {
  if (!line.empty()) std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
}

void print_wrapped(std::string_view text) {
  const std::size_t window = window_width().value_or(text.size());
  for (std::size_t space = 0;
       text.size() > window && (space = text.rfind(' ', window)) != text.npos;) {
    print_line(text.substr(0, space));
    text.remove_prefix(space + 1);
  }
  print_line(text);
}

void print_json(JsonWriter& json) { print_line(json.take()); }

std::string printable_lines(std::string_view message) {
  std::string out;
  for (std::size_t end = 0; (end = message.find('\n')) != message.npos;
       message.remove_prefix(end + 1))
    out += printable(message.substr(0, end)) + '\n';
  return out + printable(message);
}

void say(Voice voice, std::string_view text) {
  constexpr auto kLabels = std::to_array<std::pair<std::string_view, Colour>>({
      {"error:", Colour::red},
      {"warning:", Colour::yellow},
      {"note:", Colour::cyan},
      {"hint:", Colour::cyan},
  });
  const auto [label, colour] = kLabels.at(static_cast<std::size_t>(voice));
  std::fflush(stdout);
  const std::string line = fmt::format(
      "{} {}\n", paint_if(takes_colour(STDERR_FILENO), colour, label), printable_lines(text));
  std::fputs(line.c_str(), stderr);
}

void say_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) say(Voice::note, note);
}

void complain(const Error& error) {
  say(Voice::error, error.what());
  if (!error.hint().empty()) say(Voice::hint, error.hint());
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
  }
  rows_.push_back(std::move(headings));
}

void Table::fit_to_window(std::initializer_list<std::string_view> dispensable) {
  constexpr std::size_t kShortestName = 16;
  const std::optional<std::size_t> window = window_width();
  if (!window) return;
  std::size_t longest = 0;
  for (const auto& row : rows_) longest = std::max(longest, width_of(row.front()));
  const auto others = [&] {
    std::size_t width = 0;
    const std::vector<std::size_t> widths = column_widths();
    for (const std::size_t each : std::span(widths).subspan(1)) width += each + 2;
    return width;
  };
  for (const std::string_view heading : dispensable) {
    if (std::min(longest, *window / 2) + others() <= *window) break;
    const auto column = std::ranges::find(rows_.front(), heading) - rows_.front().begin();
    for (auto& row : rows_) row.erase(row.begin() + column);
    right_aligned_.erase(right_aligned_.begin() + column);
  }
  const std::size_t room = std::max(*window - std::min(*window, others()), kShortestName);
  for (auto& row : rows_) row.front() = shortened(row.front(), room);
}

std::vector<std::size_t> Table::column_widths() const {
  constexpr std::size_t kWidest = 72;  // One very long name must not push all the others away.
  std::vector<std::size_t> widths(right_aligned_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (const std::size_t width = width_of(row[i]); width <= kWidest)
        widths[i] = std::max(widths[i], width);
    }
  }
  return widths;
}

void Table::print() const {
  const std::vector<std::size_t> widths = column_widths();
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], width_of(row[i])), ' ');
      line += (right_aligned_[i] ? padding + row[i] : row[i] + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    print_line(&row == rows_.data() ? paint(Colour::dim, line) : line);
  }
}

}  // namespace anyweights::cli
