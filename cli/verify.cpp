#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "anyweights/remote.h"
#include "anyweights/text.h"
#include "commands.h"
#include "progress.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

std::string what_was_checked(const VerifyReport& report) {
  const std::string read =
      fmt::format("checked the structure and read {} ({})", counted(report.tensors, "tensor"),
                  human_bytes(report.bytes));
  if (report.has_checksums && report.checksummed == report.tensors)
    return read + "; all checksums match";
  if (report.checksummed == 0)
    return read + "; there are no checksums, so a changed value would not show";
  return fmt::format("{}; checksums match, but there are no checksums for {}", read,
                     counted(report.tensors - report.checksummed, "tensor"));
}

std::string extent_of_failure(const VerifyReport& report) {
  std::uint64_t unreadable = 0;
  std::uint64_t not_finite = 0;
  for (const VerifyReport::Problem& problem : report.problems) {
    if (problem.tensor.empty() && problem.nans + problem.infinities == 0) continue;
    ++(problem.nans + problem.infinities > 0 ? not_finite : unreadable);
  }
  std::string text;
  const auto add = [&](std::uint64_t count, std::string_view predicate) {
    if (count == 0) return;
    text += fmt::format("{} {} of {} {}", text.empty() ? ":" : ";", count,
                        counted(report.tensors, "tensor"), predicate);
  };
  add(unreadable, "cannot be read");
  add(not_finite, not_finite == 1 ? "is not finite" : "are not finite");
  return text;
}

// Many tensors with one problem, as in a file that is cut short, share a line.
void print_problems(std::span<const VerifyReport::Problem> problems) {
  constexpr std::size_t kMostLinesAlike = 8;
  std::map<std::string_view, std::vector<std::string>> tensors_with;
  for (const VerifyReport::Problem& problem : problems) {
    if (!problem.tensor.empty()) tensors_with[problem.message].push_back(problem.tensor);
  }
  for (const auto& [tensor, message, hint, nans, infinities] : problems) {
    const std::vector<std::string>& alike = tensors_with[message];
    std::string subject = tensor.empty() ? "" : "tensor " + quote(tensor) + ": ";
    if (!tensor.empty() && alike.size() > kMostLinesAlike) {
      if (tensor != alike.front()) continue;
      subject = fmt::format("each of {} (--json lists all): ", quote_some(alike));
    }
    print_line(fmt::format("  {}{}", subject, printable_lines(message)));
  }
}

void print_report(const std::string& path, const VerifyReport& report, bool finite) {
  if (report.ok()) {
    print_line(fmt::format("{}: {} ({}): {}{}", printable(path), paint(Colour::green, "ok"),
                           report.format, what_was_checked(report),
                           finite ? "; found no NaN or infinity" : ""));
  } else {
    print_line(fmt::format("{}: {}{}", printable(path), paint(Colour::red, "FAILED"),
                           extent_of_failure(report)));
  }
  print_problems(report.problems);
  if (!report.ok() && !report.problems.front().hint.empty())
    say(Voice::hint, report.problems.front().hint);
  say_notes(report.notes);
}

void write_report(JsonWriter& json, const std::string& path, const VerifyReport& report,
                  bool checked) {
  json.begin_object();
  json.key("path").text(path);
  json.key("ok").boolean(report.ok());
  json.key("checked").boolean(checked);
  report.format.empty() ? json.key("format").null() : json.key("format").text(report.format);
  json.key("tensors").integer(report.tensors);
  json.key("bytes").integer(report.bytes);
  json.key("checksummed").integer(report.checksummed);
  json.key("problems").begin_array();
  for (const auto& [tensor, message, hint, nans, infinities] : report.problems) {
    json.begin_object().key("tensor");
    tensor.empty() ? json.null() : json.text(tensor);
    json.key("message").text(message).key("hint").text(hint).key("code").text(hint.code());
    if (nans + infinities > 0) json.key("nans").integer(nans).key("infinities").integer(infinities);
    json.end_object();
  }
  write_notes(json.end_array(), report.notes);
  json.end_object();
}

}  // namespace

int run(const Verify& command, const Common& common) {
  int status = kFine;
  JsonWriter json(JsonWriter::Style::readable);
  json.begin_object().key("results").begin_array();
  for (const std::string& given : command.paths) {
    const std::string path = without_secrets(given);
    try {
      const VerifyReport report =
          with_progress("verifying", common.threads(), [&](const Execution& execution) {
            return verify(given, common.limits(), execution, command.finite,
                          common.opening().session);
          });
      common.json ? write_report(json, path, report, true)
                  : print_report(path, report, command.finite);
      if (!report.ok()) status = std::max(status, kFound);
    } catch (const Error& error) {
      complain(error);
      VerifyReport failure;
      failure.problems.push_back({{}, error.what(), error.hint()});
      write_report(json, path, failure, false);
      status = kError;
    }
  }
  if (common.json) print_json(json.end_array().key("ok").boolean(status == kFine).end_object());
  return status;
}

}  // namespace anyweights::cli
