// Results go to stdout, and everything else to stderr. Colour appears only on a terminal.
// Text from a file must have been through `printable` or `quote` before it is printed.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "anyweights/error.h"
#include "anyweights/json_writer.h"

namespace anyweights::cli {

enum class Colour : std::uint8_t {
  bold = 1,
  dim = 2,
  red = 31,
  green = 32,
  yellow = 33,
  cyan = 36
};

/// For stdout.
std::string paint(Colour colour, std::string_view text);

/// Three digits, or "-" for NaN.
std::string number_text(double value);

/// Whether a file that is written to `path` takes the place of the results.
bool is_stdout(const std::string& path);

void print_line(std::string_view line = {});
void print_json(JsonWriter& json);

enum class Voice : std::uint8_t { error, warning, note, hint };

/// A message of the library, with any control character but its line ends escaped.
std::string printable_lines(std::string_view message);

/// Writes "error: TEXT" to stderr, as `printable_lines`.
void say(Voice voice, std::string_view text);
/// Prints `text`, with a new line at a space wherever it would pass the edge of the window.
void print_wrapped(std::string_view text);

void say_notes(const std::vector<std::string>& notes);
void complain(const Error& error);

/// Columns that line up.
class Table {
 public:
  /// A heading that starts with '>' aligns its column to the right.
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  bool empty() const { return rows_.size() == 1; }
  void print() const;

  /// If the table is wider than the window: leaves out the columns with these headings, one after
  /// the other, and then shortens the cells of the first column.
  void fit_to_window(std::initializer_list<std::string_view> dispensable);

 private:
  std::vector<std::size_t> column_widths() const;

  std::vector<bool> right_aligned_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace anyweights::cli
