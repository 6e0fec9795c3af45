#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "anyweights/remote.h"
#include "anyweights/text.h"
#include "commands.h"
#include "progress.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

struct Section {
  Finding::Kind kind;
  std::string_view heading;
};

constexpr auto kSections = std::to_array<Section>({
    {Finding::Kind::code, "would run or reach"},
    {Finding::Kind::framework_code, "well-known framework classes"},
    {Finding::Kind::unread, "not read"},
});

void print_finding(const std::string& name, const std::string& what) {
  print_line("    " + printable(name.empty() ? what : fmt::format("{}: {}", name, what)));
}

void print_report(const ScanReport& report) {
  print_line(
      fmt::format("{}: {}{}", printable(report.path),
                  paint(report.passes() ? Colour::green : Colour::red, name_of(report.verdict())),
                  report.format.empty() ? "" : " (" + report.format + ")"));
  for (const Section& section : kSections) {
    bool first = true;
    for (const auto& [kind, name, what] : report.findings) {
      if (kind != section.kind) continue;
      if (std::exchange(first, false)) print_line(fmt::format("  {}:", section.heading));
      print_finding(name, what);
    }
  }
  if (!report.allowed.empty()) print_line("  allowed:");
  for (const auto& [kind, name, what] : report.allowed) print_finding(name, what);
}

void write_findings(JsonWriter& json, std::span<const Finding> findings) {
  json.begin_array();
  for (const auto& [kind, name, what] : findings) {
    json.begin_object().key("kind").text(name_of(kind));
    json.key("name").text(name).key("what").text(what).end_object();
  }
  json.end_array();
}

void print_as_json(const ScanResults& results, const Notes& notes, bool ok) {
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("results").begin_array();
  for (const ScanReport& report : results.reports) {
    json.begin_object().key("path").text(report.path).key("format");
    report.format.empty() ? json.null() : json.text(report.format);
    write_findings(json.key("verdict").text(name_of(report.verdict())).key("findings"),
                   report.findings);
    if (!report.allowed.empty()) write_findings(json.key("allowed"), report.allowed);
    json.end_object();
  }
  json.end_array().key("warnings").begin_array();
  for (const auto& [path, note] : results.warnings) {
    json.begin_object().key("path").text(path).key("code").text(note.code());
    json.key("message").text(note).end_object();
  }
  write_notes(json.end_array(), notes);
  print_json(json.key("ok").boolean(ok).end_object());
}

void hint_at_allowances(std::span<const ScanReport> reports) {
  const auto has_only_framework_code = [](const ScanReport& report) {
    return std::ranges::count(report.findings, Finding::Kind::framework_code, &Finding::kind) ==
           std::ssize(report.findings);
  };
  if (!std::ranges::all_of(reports, has_only_framework_code)) return;
  say(Voice::hint,
      "--allow-frameworks lets well-known classes pass, and --allow those that you name.");
}

}  // namespace

int run(const Scan& command, const Common& common) {
  const bool sarif_takes_stdout = command.sarif && is_stdout(*command.sarif);
  const bool is_for_people = !common.json && !sarif_takes_stdout;
  ScanOptions options = command.options;
  options.limits = common.limits();
  options.session = common.opening().session;
  int status = kFine;
  ScanResults all;
  for (const std::string& path : command.paths) {
    try {
      const ScanResults results =
          with_progress("scanning", common.threads(), [&](const Execution& execution) {
            options.execution = execution;
            return scan_with(path, options);
          });
      for (const ScanReport& report : results.reports) {
        if (is_for_people) print_report(report);
        if (!report.passes()) status = std::max(status, kFound);
        all.reports.push_back(report);
      }
      for (const ScanWarning& warning : results.warnings) {
        if (is_for_people) say(Voice::warning, printable(warning.path) + ": " + warning.note);
        all.warnings.push_back(warning);
      }
    } catch (const Error& error) {
      complain(error);
      all.reports.push_back(
          {without_secrets(path), {}, {{Finding::Kind::unread, {}, error.what()}}});
      status = kError;
    }
  }
  const Notes notes = unused_allowances(all.reports, options);
  if (common.json && !sarif_takes_stdout) {
    print_as_json(all, notes, status == kFine);
  } else {
    say_notes(notes);
    if (status == kFound) hint_at_allowances(all.reports);
  }
  if (command.sarif) write_sarif(all, *command.sarif);
  return status;
}

}  // namespace anyweights::cli
