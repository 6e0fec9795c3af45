// Scanning, and its report.

#include <algorithm>
#include <memory>
#include <utility>

#include "anyweights/text.h"
#include "boundary.h"
#include "call.h"

struct anyweights_scan_report {
  std::vector<anyweights::ScanReport> files;
  anyweights_notes notes;
};

namespace anyweights::c {
namespace {

std::int32_t verdict_to_c(ScanReport::Verdict verdict) {
  switch (verdict) {
    case ScanReport::Verdict::data_only: return ANYWEIGHTS_VERDICT_DATA_ONLY;
    case ScanReport::Verdict::would_run_code: return ANYWEIGHTS_VERDICT_WOULD_RUN_CODE;
    case ScanReport::Verdict::allowed: return ANYWEIGHTS_VERDICT_ALLOWED;
    case ScanReport::Verdict::not_read_in_full: break;
  }
  return ANYWEIGHTS_VERDICT_NOT_READ_IN_FULL;
}

std::int32_t finding_kind_to_c(Finding::Kind kind) {
  switch (kind) {
    case Finding::Kind::code: return ANYWEIGHTS_FINDING_CODE;
    case Finding::Kind::framework_code: return ANYWEIGHTS_FINDING_FRAMEWORK_CODE;
    case Finding::Kind::unread: break;
  }
  return ANYWEIGHTS_FINDING_UNREAD;
}

std::size_t finding_count(const ScanReport& file) {
  return file.findings.size() + file.allowed.size();
}

}  // namespace
}  // namespace anyweights::c

using namespace anyweights;
using namespace anyweights::c;

anyweights_error* anyweights_scan(const char* path, const anyweights_options* options,
                                  anyweights_scan_report** report) {
  return guarded([&] {
    anyweights_scan_report*& result = output(report, "report");
    Call call(Call::Job::scan, options);
    const ScanOptions given = call.scan_options();
    ScanResults found = scan_with(text_from(path, "path"), given);
    auto made = std::make_unique<anyweights_scan_report>();
    for (const auto& [file, note] : found.warnings)
      made->notes.add({note.code(), printable(file) + ": " + note, note.is_loss()});
    made->notes.append(unused_allowances(found.reports, given));
    made->files = std::move(found.reports);
    result = made.release();
  });
}

bool anyweights_scan_report_passes(const anyweights_scan_report* report) {
  return report != nullptr && std::ranges::all_of(report->files, &ScanReport::passes);
}

size_t anyweights_scan_report_file_count(const anyweights_scan_report* report) {
  return report != nullptr ? report->files.size() : 0;
}

anyweights_error* anyweights_scan_report_file(const anyweights_scan_report* report, size_t index,
                                              anyweights_scanned_file* file) {
  return guarded([&] {
    anyweights_scanned_file& result = output(file, "file");
    const ScanReport& found = item_at(required(report, "report").files, index, "file");
    result = {to_c(found.path), to_c(found.format), finding_count(found),
              verdict_to_c(found.verdict())};
  });
}

anyweights_error* anyweights_scan_report_finding(const anyweights_scan_report* report, size_t file,
                                                 size_t index, anyweights_finding* finding) {
  return guarded([&] {
    anyweights_finding& result = output(finding, "finding");
    const ScanReport& scanned = item_at(required(report, "report").files, file, "file");
    require_index(index, finding_count(scanned), "finding");
    const std::size_t refused = scanned.findings.size();
    const bool is_allowed = index >= refused;
    const Finding& found = is_allowed ? scanned.allowed[index - refused] : scanned.findings[index];
    result = {to_c(found.name), to_c(found.what), finding_kind_to_c(found.kind), is_allowed};
  });
}

const anyweights_notes* anyweights_scan_report_notes(const anyweights_scan_report* report) {
  return report != nullptr ? &report->notes : nullptr;
}

void anyweights_scan_report_free(anyweights_scan_report* report) { delete report; }
