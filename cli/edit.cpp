#include <fmt/format.h>

#include "anyweights/text.h"
#include "commands.h"
#include "progress.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

std::string type_of(const Metadata::Entry& entry) {
  if (!entry.typed) return "str";
  const DType dtype = entry.typed->dtype;
  return (dtype == DType::UNKNOWN ? "str" : lowercase(info(dtype).name)) +
         (entry.typed->is_list ? "[]" : "");
}

void print_changes(const EditReport& report, bool dry_run) {
  const std::size_t changes = report.set.entries.size() + report.removed.size();
  print_line(fmt::format("{}: {} {}", printable(report.path), dry_run ? "would make" : "made",
                         counted(changes, "change")));
  for (const std::string& key : report.removed) print_line("  removed " + printable(key));
  for (const Metadata::Entry& entry : report.set.entries) {
    print_line(fmt::format("  set {} ({}) to {}", printable(entry.key), type_of(entry),
                           quote(entry.text)));
  }
}

void print_as_json(const EditReport& report) {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("path").text(report.path).key("set").begin_object();
  for (const auto& [key, text, typed] : report.set.entries) {
    typed ? json.key(key).typed(*typed) : json.key(key).text(text);
  }
  write_notes(json.end_object().key("removed").texts(report.removed), report.notes);
  print_json(json.end_object());
}

}  // namespace

int run(const Edit& command, const Common& common) {
  EditOptions options = command.options;
  options.limits = common.limits();
  options.session = common.opening().session;
  for (const Setting& setting : command.from_files) {
    options.set.push_back(setting.with_file(options.limits, options.session));
  }
  const EditReport report =
      with_progress("editing", common.threads(), [&](const Execution& execution) {
        options.execution = execution;
        return edit(command.path, options);
      });
  if (options.dry_run || !is_stdout(options.output)) {
    common.json ? print_as_json(report) : print_changes(report, options.dry_run);
  }
  say_notes(report.notes);
  return kFine;
}

}  // namespace anyweights::cli
