#include "check/allowances.h"

#include <algorithm>

#include "anyweights/text.h"
#include "core/names.h"
#include "formats/format.h"

namespace anyweights {
namespace {

// A file chooses its own name, so a glob for classes, such as "torch.*", must not match
// "torch.pkl".
bool allows(const std::string& glob, const ScanReport& report, const Finding& finding) {
  if (!finding.name.empty() && matches_glob(glob, finding.name)) return true;
  const bool is_for_paths = glob.find('/') != std::string::npos || has_model_extension(glob);
  return is_for_paths &&
         (matches_glob(glob, report.path) || matches_glob("*/" + glob, report.path));
}

}  // namespace

void apply_allowances(ScanReport& report, const ScanOptions& options) {
  const auto stays = [&](const Finding& finding) {
    if (options.allow_frameworks && finding.kind == Finding::Kind::framework_code) return false;
    return std::ranges::none_of(options.allow,
                                [&](const auto& glob) { return allows(glob, report, finding); });
  };
  const auto allowed = std::ranges::stable_partition(report.findings, stays);
  report.allowed.assign(allowed.begin(), allowed.end());
  report.findings.erase(allowed.begin(), allowed.end());
}

Notes unused_allowances(std::span<const ScanReport> reports, const ScanOptions& options) {
  Notes notes;
  for (const std::string& glob : options.allow) {
    const auto is_used = [&](const ScanReport& report) {
      return std::ranges::any_of(
          report.allowed, [&](const auto& finding) { return allows(glob, report, finding); });
    };
    if (std::ranges::none_of(reports, is_used)) {
      notes.add("allowance_unused", "no finding matches the allowance " + quote(glob) + ".");
    }
  }
  return notes;
}

}  // namespace anyweights
