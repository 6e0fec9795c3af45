#include <fmt/format.h>

#include <algorithm>

#include "anyweights/text.h"
#include "commands.h"
#include "listing.h"
#include "progress.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

void warn_of_overflows(const ConvertReport& report, std::optional<DType> dtype) {
  constexpr std::size_t kMostNamed = 10;
  std::uint64_t total = 0;
  std::string names;
  for (std::size_t i = 0; i < report.overflows.size(); ++i) {
    const auto& [name, count] = report.overflows[i];
    total += count;
    if (i < kMostNamed) names += fmt::format("\n  {}: {}", quote(name), grouped(count));
    if (i == kMostNamed) names += fmt::format("\n  and {} more", report.overflows.size() - i);
  }
  if (!dtype) {
    return say(Voice::warning,
               fmt::format("{} overflowed the model's dtypes:{}", counted(total, "value"), names));
  }
  std::string_view fate = "became NaN";
  if (dtype == DType::F8_E4M3) fate = "became its largest number, 448";
  if (dtype == DType::F8_E5M2 || info(*dtype).block_bytes > 1) fate = "became infinite";
  say(Voice::warning, fmt::format("{} overflowed {} and {}:{}", counted(total, "value"),
                                  info(*dtype).name, fate, names));
}

void warn_of_losses(std::span<const std::string> lost) {
  std::string text = "lost " + counted(lost.size(), "tensor") + ":";
  for (const std::string& name : lost) text += "\n  " + printable(name);
  say(Voice::warning, text);
}

void print_result(const ConvertReport& report, const std::string& output, bool dry_run) {
  std::uint64_t bytes = 0;
  for (const SavedFile& file : report.files) bytes += file.bytes;
  if (dry_run) {
    output.ends_with(".gguf") ? print_each(report.tensors, {}) : print_folded(report.tensors);
    print_line();
  }
  const bool single = report.files.size() == 1;
  print_line(
      fmt::format("{} {}: {}{}{}", dry_run ? "would write" : "wrote",
                  printable(single ? report.files.front().path : output),
                  report.tensors.empty() ? "" : counted(report.tensors.size(), "tensor") + ", ",
                  human_bytes(bytes), single ? "" : " in " + counted(report.files.size(), "file")));
  if (report.predicted_kl)
    print_line(fmt::format("predicted KL divergence: {:.3g}", *report.predicted_kl));
  if (single) return;
  for (const SavedFile& file : report.files) {
    print_line(fmt::format("  {:>8}  {}", human_bytes(file.bytes), printable(file.path)));
  }
}

template <class Job>
int run_and_print(const char* activity, const std::string& output, const Common& common,
                  const Job& job) {
  ConvertOptions options = common.options;
  const ConvertReport report =
      with_progress(activity, common.threads(), [&](const Execution& execution) {
        options.save.execution = execution;
        return job(options);
      });
  if (options.save.dry_run || !is_stdout(output)) {
    common.json ? print_line(to_json(report)) : print_result(report, output, options.save.dry_run);
  } else if (common.json) {
    say(Voice::warning, "there is no JSON, because the model took its place on standard output.");
  }
  if (!report.overflows.empty()) warn_of_overflows(report, options.dtype);
  if (!report.lost.empty()) warn_of_losses(report.lost);
  const std::vector<Note> warnings = report.warnings();
  for (const Note& note : report.notes.all()) {
    say(std::ranges::count(warnings, note) > 0 ? Voice::warning : Voice::note, note);
  }
  hint_at_root(report.weights_root);
  return kFine;
}

}  // namespace

int run(const Convert& command, const Common& common) {
  return run_and_print("converting", command.output, common, [&](const ConvertOptions& options) {
    return convert(command.input, command.output, options);
  });
}

int run(const Merge& command, const Common& common) {
  return run_and_print("merging", command.output, common, [&](const ConvertOptions& options) {
    return merge(command.inputs, command.output, command.how, options);
  });
}

}  // namespace anyweights::cli
