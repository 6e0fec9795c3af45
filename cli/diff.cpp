#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "anyweights/text.h"
#include "commands.h"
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

std::string verdict(const TensorDiff& pair) {
  switch (pair.status) {
    case Status::equal: return "equal";
    case Status::close: return "within tolerance";
    case Status::different:
      return counted(pair.mismatches, "value") + (pair.mismatches == 1 ? " differs" : " differ");
    case Status::shape: return "shapes differ";
    default: return printable(pair.reason);
  }
}

// In file order. If there are too many, the worst.
std::vector<const TensorDiff*> pairs_to_show(const DiffReport& report, bool all,
                                             std::size_t& hidden) {
  std::vector<const TensorDiff*> shown;
  for (const TensorDiff& pair : report.pairs) {
    if (all || !pair.agrees() || pair.a.name != pair.b.name || pair.transposed) {
      shown.push_back(&pair);
    }
  }
  if (all || shown.size() <= kMostRows) return shown;
  std::ranges::stable_sort(shown, std::greater{}, [](const TensorDiff* pair) {
    return std::pair(!pair->agrees(),
                     std::isfinite(pair->max_error) ? pair->relative_error : HUGE_VAL);
  });
  hidden = shown.size() - kMostRows;
  shown.resize(kMostRows);
  std::ranges::sort(shown);
  return shown;
}

void print_pairs(const DiffReport& report, bool all) {
  std::size_t hidden = 0;
  Table table({"name", "dtype", "shape", ">max error", ">relative", ">cosine", ""});
  for (const TensorDiff* pair : pairs_to_show(report, all, hidden)) {
    table.add({printable(either(pair->a.name, pair->b.name)),
               either(info(pair->a.dtype).name, info(pair->b.dtype).name),
               either(shape_text(pair->a.shape), shape_text(pair->b.shape)),
               number_text(pair->max_error), number_text(pair->relative_error),
               std::isnan(pair->cosine) ? "-" : fmt::format("{:.6f}", pair->cosine),
               verdict(*pair) + (pair->transposed ? ", once transposed" : "")});
  }
  if (table.empty()) return;
  table.print();
  if (hidden > 0)
    print_line(
        fmt::format("and {} more that differ no more than these (see --all)", grouped(hidden)));
  print_line();
}

void print_unpaired(const std::string& path, const std::vector<std::string>& names, bool all) {
  if (names.empty()) return;
  print_line(fmt::format("only in {}:", printable(path)));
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
  print_line((report.same() ? paint(Colour::green, "same") : paint(Colour::red, "different")) +
             ": " + text);
}

void print_as_json(const DiffReport& report) {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("same").boolean(report.same());
  json.key("only_in_a").texts(report.only_in_a);
  json.key("only_in_b").texts(report.only_in_b);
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
  const auto [a, b] = select_both(open(command.a, common.opening()),
                                  open(command.b, common.opening()), common.options.selection);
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
  } else {
    print_pairs(report, command.all);
    print_unpaired(a.path, report.only_in_a, command.all);
    print_unpaired(b.path, report.only_in_b, command.all);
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
