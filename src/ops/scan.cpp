#include <algorithm>
#include <array>
#include <set>

#include "anyweights/check.h"

namespace anyweights {
namespace {

using Verdict = ScanReport::Verdict;

ScanReport scan_model(const std::string& path, const Limits& limits) {
  ScanReport report{path, {}, {}};
  std::set<Finding> findings;
  const auto add = [&](Finding finding) { findings.insert(std::move(finding)); };
  const auto add_unread = [&](const Error& error) {
    add({Finding::Kind::unread, {}, error.what()});
  };
  try {
    const Checkpoint model = open(path, {limits, true, add});
    report.format = model.format;
    std::ranges::for_each(model.faults, add_unread);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    add_unread(error);
  }
  report.findings.assign(findings.begin(), findings.end());
  return report;
}

}  // namespace

Verdict ScanReport::verdict() const {
  if (std::ranges::count(findings, Finding::Kind::unread, &Finding::kind) > 0) {
    return Verdict::not_read_in_full;
  }
  return findings.empty() ? Verdict::data_only : Verdict::would_run_code;
}

std::string_view name_of(Verdict verdict) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"data only", "would run code", "could not be read in full"});
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::vector<ScanReport> scan(const std::string& path, const Limits& limits,
                             const Execution& /*execution*/) {
  return {scan_model(path, limits)};
}

}  // namespace anyweights
