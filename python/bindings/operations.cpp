// convert, verify, scan and diff. Each gives the fields of its report as a dict.

#include <algorithm>

#include "anyweights/text.h"
#include "bindings.h"

namespace anyweights::bindings {
namespace {

using namespace nb::literals;

ConvertReport run_convert(const nb::bytes& input, const nb::bytes& output,
                          const ConvertOptions& given) {
  const ConvertOptions options = for_one_call(given);
  const std::string from = from_python(input);
  const std::string to = from_python(output);
  return without_gil([&] { return convert(from, to, options); });
}

ConvertReport run_merge(const std::vector<nb::bytes>& inputs, const nb::bytes& output,
                        const MergeOptions& how, const ConvertOptions& given) {
  const ConvertOptions options = for_one_call(given);
  std::vector<std::string> from(inputs.size());
  std::ranges::transform(inputs, from.begin(), from_python);
  const std::string to = from_python(output);
  return without_gil([&] { return merge(from, to, how, options); });
}

nb::dict by_name(std::span<const ConvertReport::Overflow> counts) {
  nb::dict all;
  for (const auto& [name, count] : counts) all[nb::cast(name)] = count;
  return all;
}

nb::object fields_of(const ConvertReport& report) {
  nb::dict files;
  for (const auto& [path, bytes] : report.files) files[path_to_python(path)] = bytes;
  nb::list names;
  for (const Tensor& tensor : report.tensors) names.append(tensor.name);
  return fields("files"_a = files, "tensors"_a = names, "overflows"_a = by_name(report.overflows),
                "underflows"_a = by_name(report.underflows), "notes"_a = to_python(report.notes),
                "note_codes"_a = codes_of(report.notes), "weights_root"_a = report.weights_root,
                "lost"_a = report.lost, "predicted_kl"_a = report.predicted_kl);
}

std::vector<std::string> losses_of(const ConvertReport& report) {
  std::vector<std::string> losses;
  for (const Note& note : report.notes.all()) {
    if (note.is_loss()) losses.push_back(to_python(note));
  }
  return losses;
}

std::vector<std::string> warnings_of(const ConvertReport& report) {
  std::vector<std::string> texts;
  for (const Note& note : report.warnings()) texts.push_back(to_python(note));
  return texts;
}

nb::object run_verify(const nb::bytes& path, const Limits& limits, unsigned threads, bool finite) {
  const std::string name = from_python(path);
  const Execution execution = interruptible(threads);
  const VerifyReport report =
      without_gil([&] { return verify(name, limits, execution, finite, opening().session); });
  nb::list problems;
  for (const auto& [tensor, message, hint, nans, infinities] : report.problems) {
    problems.append(fields("tensor"_a = tensor.empty() ? std::nullopt : std::optional(tensor),
                           "message"_a = message, "hint"_a = to_python(hint),
                           "code"_a = hint.code(), "nans"_a = nans, "infinities"_a = infinities));
  }
  return fields("format"_a = report.format.empty() ? std::nullopt : std::optional(report.format),
                "tensors"_a = report.tensors, "bytes"_a = report.bytes,
                "checksummed"_a = report.checksummed, "problems"_a = problems,
                "notes"_a = to_python(report.notes), "note_codes"_a = codes_of(report.notes));
}

nb::list findings_to_python(std::span<const Finding> findings) {
  nb::list list;
  for (const auto& [kind, name, what] : findings) {
    list.append(
        fields("kind"_a = name_of(kind), "name"_a = as_utf8(name), "what"_a = as_utf8(what)));
  }
  return list;
}

nb::object run_scan(const nb::bytes& path, const Limits& limits, unsigned threads,
                    const std::vector<std::string>& allow, bool allow_frameworks, bool allow_empty,
                    const std::optional<nb::bytes>& sarif) {
  const std::string name = from_python(path);
  const auto sarif_path = sarif ? std::optional(from_python(*sarif)) : std::nullopt;
  const ScanOptions options{allow,  allow_frameworks,       allow_empty,
                            limits, interruptible(threads), opening().session};
  const ScanResults found = without_gil([&] {
    ScanResults all = scan_with(name, options);
    if (sarif_path) write_sarif(all, *sarif_path);
    return all;
  });
  nb::list results;
  for (const ScanReport& report : found.reports) {
    results.append(fields(
        "path"_a = path_to_python(report.path),
        "format"_a = report.format.empty() ? std::nullopt : std::optional(report.format),
        "verdict"_a = name_of(report.verdict()), "findings"_a = findings_to_python(report.findings),
        "allowed"_a = findings_to_python(report.allowed)));
  }
  nb::list warnings;
  for (const auto& [file, note] : found.warnings) {
    warnings.append(fields("path"_a = path_to_python(file), "code"_a = note.code(),
                           "message"_a = to_python(note)));
  }
  const Notes notes = unused_allowances(found.reports, options);
  return fields("results"_a = results, "warnings"_a = warnings, "notes"_a = to_python(notes),
                "note_codes"_a = codes_of(notes));
}

nb::list shown(std::span<const std::string> paths) {
  nb::list list;
  for (const std::string& path : paths) list.append(path_to_python(path));
  return list;
}

nb::object run_diff(const nb::bytes& path_a, const nb::bytes& path_b, const Limits& limits,
                    const Selection& selection, double atol, double rtol, bool by_value,
                    unsigned threads, const ReportFile* page, const std::string& variant,
                    bool as_reals) {
  const DiffOptions options{atol, rtol, by_value ? DiffOptions::By::value : DiffOptions::By::name,
                            interruptible(threads)};
  const std::string first = from_python(path_a);
  const std::string second = from_python(path_b);
  const DiffReport report = without_gil([&] {
    auto [whole_a, whole_b] = open_both(first, second, opening(limits, variant));
    if (as_reals) {
      for (Checkpoint* model : {&whole_a, &whole_b}) *model = dequantize(std::move(*model));
    }
    const auto [a, b] = select_both(std::move(whole_a), std::move(whole_b), selection);
    DiffReport result = diff(a, b, options);
    if (page != nullptr) page->write(result, first, second);
    return result;
  });
  nb::list pairs;
  for (const TensorDiff& pair : report.pairs) {
    pairs.append(fields(
        "name"_a = pair.a.name, "name_b"_a = pair.b.name, "dtype"_a = info(pair.a.dtype).name,
        "dtype_b"_a = info(pair.b.dtype).name, "shape"_a = nb::tuple(nb::cast(pair.a.shape)),
        "shape_b"_a = nb::tuple(nb::cast(pair.b.shape)), "status"_a = name_of(pair.status),
        "mismatches"_a = pair.mismatches, "max_error"_a = pair.max_error,
        "relative_error"_a = pair.relative_error, "cosine"_a = pair.cosine,
        "reason"_a = pair.reason, "transposed"_a = pair.transposed));
  }
  return fields("same"_a = report.same(), "only_in_a"_a = report.only_in_a,
                "only_in_b"_a = report.only_in_b, "tensors"_a = pairs,
                "other_bytes"_a = shown(report.other_bytes),
                "not_compared"_a = shown(report.not_compared),
                "relative_error"_a = report.relative_error, "is_search"_a = report.is_search,
                "notes"_a = to_python(report.notes), "note_codes"_a = codes_of(report.notes));
}

}  // namespace

void bind_operations(nb::module_& module) {
  nb::class_<ConvertReport>(module, "ConvertReport")
      .def("fields", fields_of)
      .def("losses", losses_of)
      .def("warnings", warnings_of)
      .def("to_json", [](const ConvertReport& report) { return to_json(report); });
  module.def("scan", run_scan, "path"_a, "limits"_a, "threads"_a, "allow"_a, "allow_frameworks"_a,
             "allow_empty"_a, "sarif"_a.none());
  module.def("convert", run_convert);
  using Number = std::optional<double>;
  nb::class_<MergeOptions>(module, "MergeOptions")
      .def(nb::init<std::string, std::vector<double>, Number, Number, Number,
                    std::optional<std::uint64_t>>(),
           "method"_a, "weights"_a, "decay"_a.none(), "density"_a.none(), "scale"_a.none(),
           "seed"_a.none());
  module.def("merge", run_merge);
  module.def("verify", run_verify);
  module.def("diff", run_diff, "a"_a, "b"_a, "limits"_a, "selection"_a, "atol"_a, "rtol"_a,
             "by_value"_a, "threads"_a, "page"_a.none(), "variant"_a, "dequantize"_a);
}

}  // namespace anyweights::bindings
