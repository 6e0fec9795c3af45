#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "anyweights/text.h"
#include "commands.h"
#include "folding.h"
#include "listing.h"
#include "progress.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

using Status = TensorDiff::Status;

constexpr std::size_t kMostRows = 40;

std::string either(std::string_view a, std::string_view b) {
  return a == b ? std::string(a) : fmt::format("{} -> {}", a, b);
}

// A pair, or the worst of several that differ only in the numbers in their names.
struct Row {
  std::string name;
  TensorDiff worst;
  std::size_t count = 1;
  std::size_t place = 0;
};

std::string verdict(const Row& row) {
  const TensorDiff& pair = row.worst;
  switch (pair.status) {
    case Status::equal: return "equal";
    case Status::close: return "within tolerance";
    case Status::different:
      if (row.count > 1) return counted(row.count, "tensor") + " differ";
      return counted(pair.mismatches, "value") + (pair.mismatches == 1 ? " differs" : " differ");
    case Status::shape: return "shapes differ";
    default: return printable(pair.reason);
  }
}

std::vector<Row> folded_rows(const std::vector<const TensorDiff*>& pairs) {
  std::vector<Foldable> items;
  items.reserve(pairs.size());
  for (const TensorDiff* pair : pairs) {
    // Two names would make one row too wide, and `--all` lists them.
    items.push_back({pair->a.name, fmt::format("{} {} {} {} {} {} {}", info(pair->a.dtype).name,
                                               info(pair->b.dtype).name, shape_text(pair->a.shape),
                                               shape_text(pair->b.shape), name_of(pair->status),
                                               pair->transposed, pair->reason)});
  }
  std::vector<Row> rows;
  for (auto& [name, members] : fold(items)) {
    TensorDiff worst = *pairs[members.front()];
    for (const std::size_t i : members) {
      worst.max_error = std::max(worst.max_error, pairs[i]->max_error);
      worst.relative_error = std::max(worst.relative_error, pairs[i]->relative_error);
      worst.cosine = std::min(worst.cosine, pairs[i]->cosine);
    }
    rows.push_back({std::move(name), std::move(worst), members.size(), rows.size()});
  }
  return rows;
}

// In file order. If there are many they are folded, and if that is not enough the worst are kept.
std::vector<Row> rows_to_show(const DiffReport& report, bool all, std::size_t& hidden) {
  constexpr std::size_t kMostUnfolded = 16;
  std::vector<const TensorDiff*> shown;
  for (const TensorDiff& pair : report.pairs) {
    if (all || !pair.agrees() || pair.a.name != pair.b.name || pair.transposed)
      shown.push_back(&pair);
  }
  std::vector<Row> rows;
  if (all || shown.size() <= kMostUnfolded) {
    for (const TensorDiff* pair : shown)
      rows.push_back({printable(either(pair->a.name, pair->b.name)), *pair});
    return rows;
  }
  rows = folded_rows(shown);
  if (rows.size() <= kMostRows) return rows;
  std::ranges::stable_sort(rows, std::greater{}, [](const Row& row) {
    const TensorDiff& pair = row.worst;
    return std::pair(!pair.agrees(),
                     std::isfinite(pair.max_error) ? pair.relative_error : HUGE_VAL);
  });
  for (const Row& row : std::span(rows).subspan(kMostRows)) hidden += row.count;
  rows.resize(kMostRows);
  std::ranges::sort(rows, {}, &Row::place);
  return rows;
}

void print_pairs(const DiffReport& report, bool all) {
  std::size_t hidden = 0;
  bool is_folded = false;
  Table table({"name", "dtype", "shape", ">max error", ">relative", ">cosine", ""});
  for (const Row& row : rows_to_show(report, all, hidden)) {
    const TensorDiff& pair = row.worst;
    is_folded |= row.count > 1;
    table.add({row.name, either(info(pair.a.dtype).name, info(pair.b.dtype).name),
               either(shape_text(pair.a.shape), shape_text(pair.b.shape)),
               number_text(pair.max_error), number_text(pair.relative_error),
               std::isnan(pair.cosine) ? "-" : fmt::format("{:.6f}", pair.cosine),
               verdict(row) + (pair.transposed ? ", once transposed" : "")});
  }
  if (table.empty()) return;
  if (!all) table.fit_to_window({"cosine", "shape", "max error", "", "dtype"});
  table.print();
  if (hidden > 0) {
    print_wrapped(
        fmt::format("and {} more that differ no more than these (see --all)", grouped(hidden)));
  } else if (is_folded) {
    print_wrapped("a row for several tensors shows the worst of each figure (see --all)");
  }
  print_line();
}

void print_names(const std::string& heading, const std::vector<std::string>& names, bool all) {
  if (names.empty()) return;
  print_line(heading);
  const std::size_t shown = all ? names.size() : std::min(names.size(), kMostRows);
  for (const std::string& name : std::span(names).first(shown)) print_line("  " + printable(name));
  if (shown < names.size())
    print_line(fmt::format("  and {} more (see --all)", grouped(names.size() - shown)));
  print_line();
}

void print_summary(const DiffReport& report) {
  std::uint64_t equal = 0;
  std::uint64_t close = 0;
  std::uint64_t recast = 0;
  std::uint64_t transposed = 0;
  double max_error = 0;
  for (const TensorDiff& pair : report.pairs) {
    equal += pair.status == Status::equal ? 1 : 0;
    close += pair.status == Status::close ? 1 : 0;
    recast += pair.a.dtype != pair.b.dtype ? 1 : 0;
    transposed += pair.transposed ? 1 : 0;
    max_error = std::fmax(max_error, pair.max_error);
  }
  std::string text = counted(equal, "tensor") + " equal";
  const auto add = [&](std::uint64_t count, std::string_view what) {
    if (count > 0) text += fmt::format(", {} {}", grouped(count), what);
  };
  add(close, "within tolerance");
  add(report.pairs.size() - equal - close, "different");
  add(report.only_in_a.size(), "only in the first");
  add(report.only_in_b.size(), "only in the second");
  if (recast > 0) text += fmt::format("; {} in another dtype", grouped(recast));
  if (transposed > 0) text += fmt::format("; {} transposed", grouped(transposed));
  if (max_error > 0) text += "; largest error " + number_text(max_error);
  if (report.relative_error > 0) text += "; relative error " + number_text(report.relative_error);
  if (!report.other_bytes.empty()) text += "; other bytes differ";
  std::string verdict =
      report.same() ? paint(Colour::green, "same") : paint(Colour::red, "different");
  if (report.same() && !report.not_compared.empty()) {
    verdict = paint(Colour::yellow, "the tensors agree");
    text += "; not compared: " + quote_some(report.not_compared);
  }
  print_wrapped(verdict + ": " + text);
}

void print_search(const DiffReport& report, bool all) {
  Table table({"name", "dtype", "shape", ""});
  for (const TensorDiff& pair : all ? report.pairs : std::vector<TensorDiff>()) {
    table.add({printable(pair.a.name + " -> " + pair.b.name),
               either(info(pair.a.dtype).name, info(pair.b.dtype).name),
               either(shape_text(pair.a.shape), shape_text(pair.b.shape)),
               pair.transposed ? "transposed" : ""});
  }
  if (!table.empty()) table.print();
  const auto& lacking = report.only_in_a.empty() ? report.only_in_b : report.only_in_a;
  print_names("not found in the engine:", lacking, all);
  std::string text = fmt::format("{} of {} found in the engine", grouped(report.pairs.size()),
                                 counted(report.pairs.size() + lacking.size(), "weight"));
  const auto add = [&](std::ptrdiff_t count, std::string_view what) {
    if (count > 0) text += fmt::format("; {} {}", grouped(static_cast<std::uint64_t>(count)), what);
  };
  add(std::ranges::count_if(report.pairs, &TensorDiff::transposed), "transposed");
  add(std::ranges::count(report.pairs, Status::close, &TensorDiff::status), "rounded to 16 bits");
  add(std::ssize(report.not_compared), "more too small or too plain to look for");
  print_wrapped(text);
  say_notes(report.notes);
}

void print_as_json(const DiffReport& report) {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("same").boolean(report.same());
  json.key("is_search").boolean(report.is_search);
  json.key("only_in_a").texts(report.only_in_a);
  json.key("only_in_b").texts(report.only_in_b);
  json.key("other_bytes").texts(report.other_bytes);
  json.key("not_compared").texts(report.not_compared);
  json.key("relative_error").real(report.relative_error);
  json.key("tensors").begin_array();
  for (const TensorDiff& pair : report.pairs) {
    json.begin_object();
    json.key("name").text(pair.a.name).key("name_b").text(pair.b.name);
    json.key("dtype").text(info(pair.a.dtype).name).key("dtype_b").text(info(pair.b.dtype).name);
    json.key("shape").integers(pair.a.shape).key("shape_b").integers(pair.b.shape);
    json.key("transposed").boolean(pair.transposed);
    json.key("status").text(name_of(pair.status));
    json.key("mismatches").integer(pair.mismatches);
    json.key("max_error").real(pair.max_error);
    json.key("relative_error").real(pair.relative_error);
    json.key("cosine").real(pair.cosine);
    if (!pair.reason.empty()) json.key("reason").text(pair.reason);
    json.end_object();
  }
  write_notes(json.end_array(), report.notes);
  print_json(json.end_object());
}

}  // namespace

int run(const Diff& command, const Common& common) {
  const std::optional<ReportFile> page = command.page.claim();
  auto [first, second] = open_both(command.a, command.b, common.opening());
  if (command.dequantize) {
    for (Checkpoint* model : {&first, &second}) *model = dequantize(std::move(*model));
  }
  const auto [a, b] = select_both(std::move(first), std::move(second), common.options.selection);
  const DiffReport report =
      with_progress("comparing", common.threads(), [&](const Execution& execution) {
        DiffOptions options = command.options;
        options.execution = execution;
        return diff(a, b, options);
      });
  if (page) page->write(report, command.a, command.b);
  if (is_stdout(command.page.path.value_or(""))) return report.same() ? kFine : kFound;
  if (common.json) {
    print_as_json(report);
  } else if (report.is_search) {
    print_search(report, command.all);
  } else {
    print_pairs(report, command.all);
    print_names("only in " + printable(a.path) + ":", report.only_in_a, command.all);
    print_names("only in " + printable(b.path) + ":", report.only_in_b, command.all);
    print_names("not read as tensors, and their bytes differ:", report.other_bytes, command.all);
    print_summary(report);
    say_notes(report.notes);
  }
  if (command.options.by == DiffOptions::By::name && !report.only_in_a.empty() &&
      !report.only_in_b.empty()) {
    say(Voice::hint,
        "if tensors were renamed or transposed, --by value pairs them by what they hold.");
    hint_at_root(a.weights_root ? a.weights_root : b.weights_root);
  }
  return report.same() ? kFine : kFound;
}

}  // namespace anyweights::cli
