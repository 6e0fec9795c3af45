// Writing and converting, and their report.

#include <memory>

#include "anyweights/report.h"
#include "anyweights/text.h"
#include "call.h"
#include "handles.h"

// It has none of the tensors, which would keep the input's files open.
struct anyweights_report {
  std::vector<anyweights::SavedFile> files;
  anyweights_notes notes;
  std::string json;
};

namespace anyweights::c {
namespace {

// Overflows and lost tensors become notes too, so that one list has every loss.
anyweights_report* report_of(const ConvertReport& written) {
  auto report = std::make_unique<anyweights_report>();
  report->files = written.files;
  report->json = to_json(written);
  report->notes.append(written.notes);
  std::vector<std::string> names;
  std::uint64_t overflows = 0;
  for (const auto& [name, count] : written.overflows) {
    names.push_back(name);
    overflows += count;
  }
  if (overflows > 0) {
    report->notes.add(
        {"values_overflowed",
         counted(overflows, "value") + " overflowed the new dtype, in " + quote_some(names) + ".",
         true});
  }
  if (!written.lost.empty()) {
    report->notes.add({"tensors_lost",
                       counted(written.lost.size(), "tensor") +
                           " could not be recovered: " + quote_some(written.lost) + ".",
                       true});
  }
  return report.release();
}

}  // namespace
}  // namespace anyweights::c

using namespace anyweights;
using namespace anyweights::c;

anyweights_error* anyweights_write(const anyweights_model* model, const char* path,
                                   const anyweights_options* options, anyweights_report** report) {
  return guarded([&] {
    anyweights_report*& result = output(report, "report");
    const Checkpoint& checkpoint = required(model, "model").checkpoint;
    Call call(Call::Job::write, options);
    result = report_of(write(checkpoint, text_from(path, "path"), call.convert_options()));
  });
}

anyweights_error* anyweights_convert(const char* input, const char* output,
                                     const anyweights_options* options,
                                     anyweights_report** report) {
  return guarded([&] {
    anyweights_report*& result = c::output(report, "report");
    Call call(Call::Job::convert, options);
    result = report_of(
        convert(text_from(input, "input"), text_from(output, "output"), call.convert_options()));
  });
}

size_t anyweights_report_file_count(const anyweights_report* report) {
  return report != nullptr ? report->files.size() : 0;
}

anyweights_error* anyweights_report_file(const anyweights_report* report, size_t index,
                                         anyweights_written_file* file) {
  return guarded([&] {
    anyweights_written_file& result = output(file, "file");
    const SavedFile& found = item_at(required(report, "report").files, index, "file");
    result = {to_c(found.path), found.bytes};
  });
}

const anyweights_notes* anyweights_report_notes(const anyweights_report* report) {
  return report != nullptr ? &report->notes : nullptr;
}

anyweights_string anyweights_report_json(const anyweights_report* report) {
  return report != nullptr ? to_c(report->json) : kNoText;
}

void anyweights_report_free(anyweights_report* report) { delete report; }
