#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "anyweights/remote.h"
#include "anyweights/text.h"
#include "commands.h"
#include "progress.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

using Verdict = ScanReport::Verdict;

struct Section {
  Finding::Kind kind;
  std::string_view heading;
};

constexpr auto kSections = std::to_array<Section>({
    {Finding::Kind::code, "would run or reach"},
    {Finding::Kind::framework_code, "well-known framework classes"},
    {Finding::Kind::unread, "not read"},
});

void print_report(const ScanReport& report) {
  const Verdict verdict = report.verdict();
  print_line(fmt::format(
      "{}: {}{}", printable(report.path),
      paint(verdict == Verdict::data_only ? Colour::green : Colour::red, name_of(verdict)),
      report.format.empty() ? "" : " (" + report.format + ")"));
  for (const Section& section : kSections) {
    bool first = true;
    for (const auto& [kind, name, what] : report.findings) {
      if (kind != section.kind) continue;
      if (std::exchange(first, false)) print_line(fmt::format("  {}:", section.heading));
      print_line("    " + printable(name.empty() ? what : fmt::format("{}: {}", name, what)));
    }
  }
}

void write_report(JsonWriter& json, const ScanReport& report) {
  json.begin_object().key("path").text(report.path).key("format");
  report.format.empty() ? json.null() : json.text(report.format);
  json.key("verdict").text(name_of(report.verdict())).key("findings").begin_array();
  for (const auto& [kind, name, what] : report.findings) {
    json.begin_object().key("kind").text(name_of(kind));
    json.key("name").text(name).key("what").text(what).end_object();
  }
  json.end_array().end_object();
}

}  // namespace

int run(const Scan& command, const Common& common) {
  int status = kFine;
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("results").begin_array();
  for (const std::string& path : command.paths) {
    try {
      const std::vector<ScanReport> reports =
          with_progress("scanning", common.threads(), [&](const Execution& execution) {
            return scan(path, common.limits(), execution, common.opening().session);
          });
      for (const ScanReport& report : reports) {
        common.json ? write_report(json, report) : print_report(report);
        if (report.verdict() != Verdict::data_only) status = std::max(status, kFound);
      }
    } catch (const Error& error) {
      complain(error);
      write_report(json, {without_secrets(path), {}, {{Finding::Kind::unread, {}, error.what()}}});
      status = kError;
    }
  }
  if (common.json) print_json(json.end_array().key("ok").boolean(status == kFine).end_object());
  return status;
}

}  // namespace anyweights::cli
